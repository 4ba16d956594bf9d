"""The plan that a study gives: its table, and the notes beside it."""

from collections.abc import Iterator

from soak.analysis.capacity.plan import Fit, Sizing, Upkeep
from soak.analysis.capacity.steps import Step
from soak.analysis.capacity.study import Study
from soak.i18n import Translatable, _, ngettext, pgettext
from soak.model.thresholds import CARD_MEMORY_SHARE, SPARES_ENOUGH
from soak.report.capacity.phrases import BASES, fleet, ranged_fleet, ranged_rate, seconds
from soak.report.language import Words, number, percent
from soak.report.names import one_line
from soak.report.page import Table

_Row = tuple[Translatable, str, str]  # its label, its value, and a key of BASES
# By `Upkeep.restart_for`.
_RESTART_FOR = {
    "failures": _("the failures"),
    "memory_leak": _("the memory leak"),
    "resource_growth": _("the growth in descriptors"),
    "slowdown": _("the slowdown"),
    "success_decline": _("the decline in success"),
    "output_drift": _("the drift in output"),
}


def plan_table(study: Study, words: Words) -> Table | None:
    rows: list[_Row] = []
    if study.sizing and study.planned:
        rows += _sizing(study, study.sizing, study.planned, words)
    if study.fit:
        rows += _fit(study.fit, words)
    if study.upkeep:
        rows += _upkeep(study, study.upkeep, words)
    fields = {"enough": percent(100 * SPARES_ENOUGH), "share": percent(100 * CARD_MEMORY_SHARE)}
    cells = [[words(label, **fields), value, words(BASES[basis])] for label, value, basis in rows]
    head = [words("Item"), words("Value"), words("Basis")]
    return Table(head, cells, "ttl") if rows else None


def plan_notes(study: Study, words: Words) -> Iterator[str]:
    """Why a part of the plan is missing, and how far the rest can be trusted."""
    wanted, sizing, upkeep = study.wanted, study.sizing, study.upkeep
    if not (wanted.pages_per_day or study.speed_left):
        yield words("For the instances and cards that a demand needs: “soak plan RUN --pages-per-day N”.")
    if wanted.pages_per_day and (not study.most):
        yield words("No step met the targets, so there is nothing to size the demand by. Try others with “soak plan”.")
    if wanted.pages_per_day and study.planned and (not sizing):
        yield words("The documents' pages are not known, so a demand in pages cannot be sized.")
    if study.planned and study.planned.verdict(wanted) == "unproven":
        yield words(
            "The planned load had too few requests to show that it meets the targets. "
            "A longer --step or a soak at that load would tell."
        )
    if study.planned and len(study.planned.visits) == 1:
        yield words("The planned load was visited only once, so the range leaves out how the host drifts.")
    if sizing:
        yield words(
            "This assumes documents like these, and that added instances and cards do as well as the tested ones."
        )
    if sizing and study.curve.knee is None:
        yield words("With no knee reached, the instances may do more than this, and fewer may be enough.")
    if sizing and study.closing and (study.closing.recovered is False):
        yield words("The service did not recover from overload, so limit the requests that reach it.")
    if sizing and (not sizing.cards):
        yield words("Which cards serve the instances is not known; name them under [[instances]] for a count of cards.")
    if study.fit:
        yield words("That instances fit in memory does not show that they add throughput: measure that layout too.")
    if sizing and (not wanted.soak_run):
        yield words("For the restart interval and spares, add --soak-run with a soak of the same service.")
    if wanted.soak_run and (not upkeep):
        yield words(
            "The soak run {run} cannot be read, or shows no working instance, so restarts and spares are left out.",
            run=one_line(wanted.soak_run),
        )
    if upkeep and upkeep.too_short:
        yield words("The soak run is too short to say how many spares are needed.")
    if upkeep and (not upkeep.same_service):
        yield words("The soak run met another version, backend or options, so its figures may not hold here.")
    if upkeep and upkeep.restart_for == "failures" and (not upkeep.failures_with_age):
        yield words(
            "The failures were not shown to come with age, so planned restarts may not prevent them: "
            "restart on failure too."
        )


def _basis(study: Study, key: str) -> str:
    return "given" if key in study.wanted.model_fields_set else "default"


def _sizing(study: Study, sizing: Sizing, step: Step, words: Words) -> Iterator[_Row]:
    wanted = study.wanted
    yield _("Demand"), words("{pages} pages a day", pages=number(wanted.pages_per_day)), "given"
    peak = words("×{factor}: {n} pages a second", factor=f"{wanted.peak_factor:g}", n=number(sizing.peak_pages_per_s))
    yield _("Peak"), peak, _basis(study, "peak_factor")
    yield _("Headroom"), percent(wanted.headroom), _basis(study, "headroom")
    yield _("Success target"), f"{wanted.slo_success:g}%", _basis(study, "slo_success")
    if wanted.slo_p95:
        yield _("p95 target"), seconds(words, wanted.slo_p95), "given"
    tested, rate = fleet(words, len(step.targets), study.cards), ranged_rate(study, words, step.predicted)
    yield (
        pgettext("capacity plan", "Throughput"),
        words(
            ngettext("{rate}: {fleet}, 1 worker", "{rate}: {fleet}, {n:,} workers"),
            fleet=tested,
            rate=rate,
            n=step.workers,
        ),
        "measured",
    )
    yield _("Needed at the peak"), ranged_fleet(words, sizing), "extrapolated"
    if sizing.spare_instances is not None:
        yield _("Spares, enough {enough} of the time"), f"{sizing.spare_instances:,}", "extrapolated"
    yield (
        _("In all, to bear one card lost") if sizing.cards else _("In all, to bear one instance lost"),
        ranged_fleet(words, sizing, "total_"),
        "extrapolated",
    )


def _fit(fit: Fit, words: Words) -> Iterator[_Row]:
    peak = words("{peak} of {total} {unit}", peak=number(fit.instance_peak), total=number(fit.total), unit=fit.unit)
    yield (
        _("Peak card memory of an instance") if fit.by_process else _("A card's peak memory over its instances"),
        peak,
        "measured",
    )
    yield _("Instances that fit in {share} of it"), f"{fit.instances:,}", "extrapolated"


def _upkeep(study: Study, upkeep: Upkeep, words: Words) -> Iterator[_Row]:
    seen = {"n": upkeep.failures, "length": words.duration(upkeep.length_s), "mtbf": words.duration(upkeep.mtbf_s)}
    yield (
        _("Soak run"),
        words(
            ngettext("1 failure in {length}; MTBF {mtbf}", "{n:,} failures in {length}; MTBF {mtbf}")
            if upkeep.failures
            else "no failure in {length}; MTBF at least {mtbf}",
            **seen,
        ),
        "measured",
    )
    if upkeep.failures:
        yield _("Lower bound of the MTBF, which sizes the spares"), words.duration(upkeep.mtbf_low_s), "measured"
    if upkeep.most_at_once > 1:
        yield _("Most instances lost to one cause"), f"{upkeep.most_at_once:,}", "measured"
    basis = "measured" if upkeep.restart_measured else _basis(study, "restart_takes")
    yield _("Time to serve again"), words.duration(upkeep.restart_takes_s), basis
    if upkeep.restart_every_s is None:
        yield _("Planned restarts"), words("none called for within {length}", length=seen["length"]), "measured"
    else:
        reason, every = words(_RESTART_FOR[str(upkeep.restart_for)]), words.duration(upkeep.restart_every_s)
        yield _("Planned restarts"), words("every {every}, for {reason}", every=every, reason=reason), "extrapolated"
