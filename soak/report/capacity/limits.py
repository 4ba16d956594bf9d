"""What limits a service, in words, and the search that may lift the limit."""

from collections.abc import Iterator

from soak.analysis.capacity.limits import Limit
from soak.analysis.capacity.study import Study
from soak.history import History
from soak.i18n import _
from soak.report.capacity.phrases import seconds
from soak.report.language import Words, percent
from soak.report.names import Names
from soak.report.tune import offer
from soak.text import format_duration

_LIMITS = {
    "soak": _(
        "soak itself may be the limit: with {n:,} workers its load process used {cpu_pct} of a core and ran up to "
        "{lag_s} late. Send from more hosts with “soak worker”."
    ),
    "failures": _("It begins to fail at {n:,} workers: {failed_pct} of the requests did. Keep the load below that."),
    "idle_card": _(
        "Not every card works: with {n:,} workers {cards} stayed at {idle_pct} use or less, "
        "while the busy ones averaged {busy_pct}. Check which cards each instance can see."
    ),
    "card": _(
        "The cards seem to be a limit: with {n:,} workers they were {util_pct} busy. "
        "More instances on them will add little."
    ),
    "server_cpu": _(
        "The servers' CPU is a limit: with {n:,} workers they used {cpu_pct} of the cores that they may run on "
        "({cores:,}). Give them more cores; more instances on these will add little."
    ),
    "one_core": _(
        "With {n:,} workers each instance used about one core ({cpu_pct}), which is all that one Python thread can. "
        "More instances may help, where cores are free."
    ),
    "card_pct": _(
        "A card's memory was {card_pct} full with {n:,} workers, so it has no room for more slots or instances."
    ),
    "container_pct": _(
        "An instance held {container_pct} of its container's memory limit with {n:,} workers, "
        "so it has no room for more slots."
    ),
    "host_pct": _(
        "The host's memory was {host_pct} full with {n:,} workers, so it has no room for more slots or instances."
    ),
    "host_cpu": _(
        "The host's CPU seems to be a limit: with {n:,} workers it was {cpu_pct} busy, other programs included."
    ),
    "refusals": _(
        "The server's own concurrency limit holds it: it took about {slots:,} at a time, "
        "and with {n:,} workers it refused {refused_pct} of the requests. Refusals are not counted as throughput."
    ),
    "queue": _(
        "The server's own concurrency limit holds it: it works on about {slots:,} at a time. "
        "With {n:,} workers a request waited {queue_s}, while the work still took {work_s}."
    ),
    "corner": _(
        "The server's own concurrency limit seems to hold it: throughput stops sharply by {slots:,} workers, "
        "and nothing that was sampled was busy."
    ),
    "stated": _("Throughput stops rising where the server's own concurrency limit is reached: {slots:,} at a time."),
    "unknown": _(
        "What limits it is not clear. Samples of the server's cards and host, where they are missing, would help."
    ),
}


def sentences(study: Study, words: Words, names: Names) -> Iterator[str]:
    yield from (_limit(limit, words, names) for limit in study.limits)
    if study.mix.costs and study.curve.knee and study.limited_by == "unknown":
        yield words(_LIMITS["unknown"])


def tune_command(study: Study, history: History) -> str | None:
    """None until the service has shown a limit of its own: before that, more load is the next step."""
    if not (study.planned or study.speed_left) or study.limited_by in ("soak", "nothing", "unsound"):
        return None
    slo_p95, serve = study.wanted.slo_p95, offer.serve_command(history, history.targets["target"])
    flags = ["--slo-p95", format_duration(slo_p95).replace(" ", "")] if slo_p95 else []
    return offer.search_command(history, serve, *flags)


def _limit(limit: Limit, words: Words, names: Names) -> str:
    shown = {
        name: percent(value) if name.endswith("_pct") else seconds(words, value) if name.endswith("_s") else int(value)
        for name, value in limit.values.items()
    }
    key: str = next(iter(shown)) if limit.kind == "memory" else limit.kind
    each = shown.get("slots_each")
    if limit.kind == "concurrency_limit":
        key = (
            "refusals" if "refused_pct" in shown else "queue" if "queue_s" in shown else "stated" if each else "corner"
        )
    seen = words(_LIMITS[key], n=limit.workers, cards=names.cards(limit.devices), **shown)
    stated = (
        _("Each instance has {setting} at {each}.") if limit.setting else _("Each instance gives its limit as {each}.")
    )
    return words.paragraph([seen, words(stated, setting=limit.setting, each=each) if each else None])
