"""What a sidecar's survey saw, as the checks of `soak doctor`."""

from collections.abc import Collection, Iterator, Sequence

from soak.analysis.coverage import UNPROFILED
from soak.i18n import _, joined
from soak.model.card_use import CardUse
from soak.model.findings import Coverage
from soak.model.records import (
    DeviceSample,
    Follow,
    HealthSample,
    ModelSample,
    Note,
    Part,
    Placement,
    Profile,
    Record,
    Target,
    Version,
)
from soak.model.servers import Fleet
from soak.phrases import clauses, labelled, listed
from soak.report.coverage import reason
from soak.report.language import Words
from soak.run.doctor.check import Check
from soak.run.setup_checks import card_warning, setting_warnings
from soak.scenario.model import Scenario


def checks(
    scenario: Scenario, watched: Sequence[Target], found: Collection[str], records: list[Record], on_card: list[str]
) -> Iterator[Check]:
    """`found` are the targets that answered, and `on_card` those that passed a type of file that needs a card."""
    parts = {each.part: each for each in records if isinstance(each, Part)}
    yield from dict.fromkeys(filter(None, (_seen(record, {*found, *parts}) for record in records)))
    yield from _stacks([each for each in records if isinstance(each, Profile)])
    yield from (check for part in parts.values() for check in _part(part, records))
    yield from _opaque_proxies(records, found)
    yield from (Check("warn", "settings", each) for each in setting_warnings(scenario, Fleet([*watched, *records])))
    use = CardUse()
    use.add(records)
    if unused := card_warning(use, on_card):
        yield Check("warn", "card", unused)


def _part(part: Part, records: Sequence[Record]) -> Iterator[Check]:
    url, names = part.part, {(part.part, None), (part.target, part.worker or "")}
    fronts = ", ".join(dict.fromkeys(each.target for each in records if isinstance(each, Part) and each.part == url))
    text = (
        _("{url} is the model server of {fronts}", url=url, fronts=fronts)
        if part.kind == "model"
        else _("{url} stands behind the proxy {fronts}", url=url, fronts=fronts)
        if part.proxy
        else _("{url} is a worker of {fronts}", url=url, fronts=fronts)
    )
    yield Check("ok", "part", text)
    if part.cards:
        yield Check("ok", "part", _("{url} uses the chips {cards}, each as CARD.CHIP", url=url, cards=part.cards))
    if not any(isinstance(r, HealthSample) and (r.target, r.worker) in names and r.healthy for r in records):
        yield Check(
            "warn", "part", _("{url} was not seen healthy. Check that it runs, and that this host reaches it.", url=url)
        )


def _opaque_proxies(records: Sequence[Record], targets: Collection[str]) -> Iterator[Check]:
    fronts = {each.target for each in records if isinstance(each, Part)}
    for each in records:
        if isinstance(each, Version) and each.name == "proxy" and each.owner in targets and each.owner not in fronts:
            text = _(
                "{url} passes requests on, and no server was seen behind it yet. If the run finds none, it cannot show "
                "that all of them served: list them in [[parts]] tables.",
                url=each.owner,
            )
            yield Check("warn", "part", text)


def _stacks(profiles: Sequence[Profile]) -> Iterator[Check]:
    alike: dict[tuple[str | None, str | None], list[str]] = {}
    for each in profiles:
        alike.setdefault((each.unread, each.error if each.unread == "failed" else None), []).append(each.target)
    for (unread, error), targets in alike.items():
        why = reason(Words.choose(None), Coverage("stacks", None, 0.0, False, UNPROFILED.get(unread), error))
        text = labelled(listed(targets, 3), why or _("py-spy can read the stacks"))
        yield Check("warn" if unread in ("denied", "failed") else "ok", _("stacks"), text)


def _seen(record: Record, answering: set[str]) -> Check | None:
    match record:
        case Note():
            return Check("warn", "sidecar", record.text)
        case Version():
            return Check("ok", "version", f"{record.name} {record.value} ({record.owner})")
        case DeviceSample():
            text = _(
                "card {card} chip {chip} on {host}: {name}",
                card=record.card,
                chip=record.chip,
                host=record.host,
                name=record.name or _("unnamed"),
            )
            well = record.health in (None, "OK")
            return Check(
                "ok" if well else "warn",
                "card",
                text if well else clauses(text, joined([record.health, record.reason or ""])),
            )
        case ModelSample():
            return Check("ok", "metrics", _("{server} gives a model server's series", server=record.server))
        case HealthSample(healthy=False) if record.target in answering:
            return Check(
                "warn",
                "health",
                _("{worker} says it is not healthy; see its log", worker=record.worker or record.target),
            )
        case Follow(quiet_s=None) if record.target in answering and (record.source or record.end > record.start):
            why = record.error or _("it gave no line when the server was asked, and the server does not hold it open")
            text = _(
                "{source} of {target} was not shown to work: {why}.",
                source=record.source or _("the log"),
                target=record.target,
                why=why,
            )
            return Check("warn", "log", _("{text} A run counts a log as read only once it does.", text=text))
        case Follow() if record.target in answering and record.quiet_s is not None:
            return Check(
                "ok", "log", _("{source} of {target} works", source=record.source or _("the log"), target=record.target)
            )
        case Placement() if record.target in answering:
            facts = {
                _("process {value}"): record.pid,
                _("container {value}"): record.container,
                _("card {value}"): record.card,
            }
            known = [name.fill(value=value) for name, value in facts.items() if value is not None]
            return Check("ok", "instance", labelled(record.target, clauses(*known))) if known else None
    return None
