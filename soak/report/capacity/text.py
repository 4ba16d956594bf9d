"""The sentences with which a study opens, on the page and in the terminal."""

from collections.abc import Iterator

from soak.analysis.capacity.steps import Step
from soak.analysis.capacity.study import Study
from soak.i18n import _, ngettext
from soak.report.capacity.phrases import WORKERS, fleet, ranged_fleet, ranged_rate, seconds, span
from soak.report.claims import CLAIMS
from soak.report.language import Words, number, percent

# By `Study.limited_by`.
_LIMITED_BY = {
    "unsound": _("a fault under more load is the limit"),
    "target": _("the latency target is the limit"),
    "success": _("the success target is the limit"),
    "soak": _("soak itself may be the limit"),
    "failures": _("failures under more load are the limit"),
    "idle_card": _("idle cards are the limit"),
    "card": _("the cards seem to be the limit"),
    "server_cpu": _("the servers' CPU is the limit"),
    "one_core": _("one core for each instance seems to be the limit"),
    "memory": _("memory seems to be the limit"),
    "host_cpu": _("the host's CPU seems to be the limit"),
    "concurrency_limit": _("the server's own concurrency is the limit"),
    "nothing": _("no limit was reached"),
    "unknown": _("the limit is not clear"),
}
_RECOVERED = {
    True: ngettext(
        "It recovered: back at one worker it gave {share} of its first visit's throughput, with {success} success.",
        "It recovered: back at {n:,} workers it gave {share} of its first visit's throughput, with {success} success.",
    ),
    False: ngettext(
        "It did not recover: back at one worker it gave {share} of its first visit's throughput, "
        "with {success} success.",
        "It did not recover: back at {n:,} workers it gave {share} of its first visit's throughput, "
        "with {success} success.",
    ),
    None: ngettext(
        "Whether it recovered is not clear: back at one worker it gave {share} of its first visit's throughput, "
        "with {success} success, but the steps were noisy.",
        "Whether it recovered is not clear: back at {n:,} workers it gave {share} of its first visit's throughput, "
        "with {success} success, but the steps were noisy.",
    ),
}


_VAGUE = _(
    "So wide a range is only a rough guide: measure again on a quieter host, or with a longer --step or more --rounds."
)


def lead(study: Study, words: Words) -> list[str]:
    """The answer in one sentence, and those that belong beside it."""
    if not study.unsound:
        return _from_sound_steps(study, words)
    left_out = words(
        "No plan rests on the steps with {workers} workers, in which a claim did not hold: {claims}.",
        workers=words.series(str(step.workers) for step in study.unsound),
        claims=words.series(
            dict.fromkeys(words.quoted(words(CLAIMS[name])) for step in study.unsound for name in step.refuted)
        ),
    )
    return [*(_from_sound_steps(study, words) if study.steps else ()), left_out]


def _from_sound_steps(study: Study, words: Words) -> list[str]:
    if not study.steps:
        return [words("No step has been completed, so nothing is known of the capacity.")]
    if not study.mix.costs:
        return [words("No request passed at any step, so nothing is known of the capacity.")]
    if study.speed_left:
        slowing = words(
            "The service slows as it serves, so no plan would hold: in the last round the same loads gave {share} of "
            "their first throughput, and it was still falling. Find the cause with `soak run`, cure it, and measure "
            "again.",
            share=f"{study.speed_left:.0%}",
        )
        return [slowing]
    if study.planned is None:
        return [_targets(study, words), *_knee(study, words), *_closing(study, words)]
    answer = list(_answer(study, study.planned, words))
    if study.vague:
        answer.append(words(_VAGUE))
    return [*answer, *_knee(study, words), _targets(study, words), *_closing(study, words)]


def _answer(study: Study, step: Step, words: Words) -> Iterator[str]:
    fewest, spare = divmod(step.workers, len(step.targets))
    fields = {
        "workers": words(WORKERS, n=span((fewest, fewest + 1)) if spare else fewest),
        "limit": _limit(study, words),
    }
    if not (sizing := study.sizing):
        tested = fleet(words, len(step.targets), study.cards)
        yield words(
            "Expect {rate} from {fleet}, at {workers} each; {limit}.",
            fleet=tested,
            rate=ranged_rate(study, words, step.predicted),
            **fields,
        )
        return
    pages = number(study.wanted.pages_per_day)
    yield words(
        "For {pages} pages a day, plan on {fleet}, at {workers} each; {limit}.",
        pages=pages,
        fleet=ranged_fleet(words, sizing),
        **fields,
    )
    total = ranged_fleet(words, sizing, "total_")
    lost = words("a card" if sizing.cards else "an instance")
    yield words(
        "With spares, and to bear the loss of {lost}, it takes {fleet}."
        if sizing.spare_instances
        else "To bear the loss of {lost} as well, it takes {fleet}.",
        fleet=total,
        lost=lost,
    )


def _limit(study: Study, words: Words) -> str:
    limit = next((each for each in study.limits if each.kind == study.limited_by), None)
    if limit and limit.setting:
        form = _("the server's setting {setting} of {value:g} is the limit")
        return words(form, setting=limit.setting, value=limit.values["slots_each"])
    return words(_LIMITED_BY[study.limited_by])


def _knee(study: Study, words: Words) -> list[str]:
    knee, steps = study.curve.knee, study.steps
    if knee is None:
        least = _rate(study, words, study.ceiling.low)
        return [
            words(
                ngettext(
                    "No knee was reached: only one worker was tried.",
                    "No knee was reached: throughput had not levelled off by {n:,} workers.",
                ),
                n=steps[-1].workers,
            ),
            words("It does at least {rate}; higher steps would show the ceiling.", rate=least),
        ]
    key = (
        _("The knee is at or below the lowest step, {n:,} workers, and the ceiling is {rate}.")
        if knee == steps[0].workers > 1
        else ngettext(
            "The knee is at one worker, and the ceiling is {rate}.",
            "The knee is at {n:,} workers, and the ceiling is {rate}.",
        )
    )
    return [words(key, n=knee, rate=_rate(study, words, study.ceiling.value))]


def _rate(study: Study, words: Words, docs: float) -> str:
    key = _("{pages} pages ({docs} documents) a second") if study.mix.pages > 0 else _("{docs} documents a second")
    return words(key, docs=number(docs), pages=number(docs * study.mix.pages))


def _targets(study: Study, words: Words) -> str:
    wanted, most = study.wanted, study.most
    key = _("p95 within {p95} and {success} success") if wanted.slo_p95 else _("{success} success")
    targets = words(key, p95=seconds(words, wanted.slo_p95 or 0), success=f"{wanted.slo_success:g}%")
    if most is None:
        return words("No step met the target of {targets}.", targets=targets)
    p95 = seconds(words, most.p95_s.value)
    if most.verdict(wanted) == "unproven":
        seen = words(ngettext("one request is", "{n:,} requests are"), n=len(most.trial.counted))
        return words(
            ngettext(
                "The most load that stayed within the target of {targets} was one worker, with a p95 of {p95}, "
                "but {requests} too few to show that it holds.",
                "The most load that stayed within the target of {targets} was {n:,} workers, with a p95 of {p95}, "
                "but {requests} too few to show that it holds.",
            ),
            n=most.workers,
            targets=targets,
            p95=p95,
            requests=seen,
        )
    key = (
        ngettext(
            "One worker met the target of {targets}, with a p95 of {p95}.",
            "The highest step, {n:,} workers, still met the target of {targets}, with a p95 of {p95}.",
        )
        if most is study.steps[-1]
        else ngettext(
            "The most load that met the target of {targets} was one worker, with a p95 of {p95}.",
            "The most load that met the target of {targets} was {n:,} workers, with a p95 of {p95}.",
        )
    )
    return words(key, n=most.workers, targets=targets, p95=p95)


def _closing(study: Study, words: Words) -> Iterator[str]:
    if closing := study.closing:
        key = (
            _("Nothing passed at the lowest step, so the return to it cannot be judged.")
            if closing.share is None
            else _RECOVERED[closing.recovered]
        )
        seen = {"share": f"{closing.share or 0:.0%}", "success": percent(closing.step.success_pct.value)}
        yield words(key, n=closing.step.workers, **seen)
    if not study.finished:
        yield words("The steps are not finished, so all this may change.")
