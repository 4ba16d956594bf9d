"""`capacity` in summary.json."""

from dataclasses import asdict
from typing import Any

from soak.analysis.capacity.steps import Step
from soak.analysis.capacity.study import Study
from soak.model.findings import Estimate

_ASKED = ("pages_per_day", "peak_factor", "headroom")


def summarize(study: Study, check: str | None = None) -> dict[str, Any]:
    mix, curve, closing, wanted = study.mix, study.curve, study.closing, study.wanted
    planned = study.planned
    return {
        "steps": [_step(study, step) for step in study.tried],
        "knee_workers": curve.knee,
        "ceiling": {"reached": curve.knee is not None, **_with_intervals(_rates(study, study.ceiling))}
        if study.steps
        else None,
        "slo": {
            "p95_s": wanted.slo_p95,
            "success_pct": wanted.slo_success,
            "most_workers": study.most and study.most.workers,
            "verdict": study.most.verdict(wanted) if study.most else "missed",
        },
        "limits": [asdict(limit) for limit in study.limits],
        "closing": closing and _step(study, closing.step) | {"recovered": closing.recovered},
        "mix": {"documents": len(mix.costs), "of": mix.corpus, "mean_pages": mix.pages},
        "predictions": [vars(each) | _with_intervals(_rates(study, each.docs_per_s)) for each in study.predictions],
        "scatter_pct": 100 * curve.scatter.total if any(len(step.visits) > 1 for step in study.steps) else None,
        "other_cpu_pct": study.neighbours.cpu_pct,
        "speed_left_pct": study.speed_left and 100 * study.speed_left,
        "planned": planned
        and {
            "workers": planned.workers,
            "workers_each": planned.workers / len(planned.targets),
            "limited_by": study.limited_by,
            **_with_intervals(_rates(study, planned.predicted)),
            "check": check,
        },
        "plan": study.sizing and {key: getattr(wanted, key) for key in _ASKED} | asdict(study.sizing),
        "card_fit": study.fit and asdict(study.fit),
        "upkeep": study.upkeep and asdict(study.upkeep),
    }


def _step(study: Study, step: Step) -> dict[str, Any]:
    names = ("p50_s", "p95_s", "success_pct", "queue_s", "work_s", "card_util_pct")
    return {
        "workers": step.workers,
        **_with_intervals(_rates(study, step.docs_per_s) | {name: getattr(step, name) for name in names}),
        "step": step.number,
        "visits": [{"step": number, "docs_per_s": point.rate} for number, point in step.visits.items()],
        "verdict": step.verdict(study.wanted),
        "refuted": step.refuted,
        "instances": len(step.targets),
        "requests": len(step.trial.counted),
        "refused_pct": step.refused_pct,
        "card_peak_mb": step.card_peak_mb,
        "host_cpu_pct": step.host_cpu_pct,
        "cards": [asdict(card.device) | {"util_pct": card.util_pct, "peak_mb": card.peak_mb} for card in step.cards],
    }


def _rates(study: Study, docs: Estimate) -> dict[str, Estimate]:
    return {"docs_per_s": docs, "pages_per_s": study.mix.in_pages(docs)}


def _with_intervals(estimates: dict[str, Estimate]) -> dict[str, Any]:
    intervals = {name: [each.low, each.high] for name, each in estimates.items()}
    return {name: each.value for name, each in estimates.items()} | {"intervals": intervals}
