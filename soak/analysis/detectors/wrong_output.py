"""`wrong_output`: answers that claim success differ from the document's text, its other answers or a known page."""

import collections
import itertools
import math
from collections.abc import Container, Iterator
from dataclasses import replace

import msgspec
import pandas as pd

from soak.analysis import evidence
from soak.analysis.answers import Graded, Kept, difference, text_groups
from soak.analysis.detectors import Case
from soak.analysis.estimates import share_pct
from soak.history import History
from soak.model import known
from soak.model import thresholds as limits
from soak.model.answers import GROSS, Grade
from soak.model.findings import Difference, Evidence, Excerpt, Finding, PassFail, Remark, WrongAnswer, WrongText
from soak.model.own_text import Scores
from soak.model.records import KnownAnswer
from soak.model.wrong_output import Odd, WrongAnswers, blame

_NAMED = 20  # documents


def detect(case: Case) -> Iterator[Finding | Remark]:
    history, graded = case.history, Graded(case.history)
    answers = graded.answers()
    compared = sum(len(each.times) for each in answers.values())
    documents = len({document for _, document in graded.comparer.documents})
    episodes, (misread, pages) = blame(answers, documents), _known_answers(history)
    # The page settles a disagreement.
    episodes = [each for each in episodes if not (each.against and misread.keys() & {each.target, *each.against})]
    wrong = {each.target: set(each.wrong) for each in episodes}
    alone = [episode for target, episode in misread.items() if target not in wrong]
    for target, each in answers.items():
        odd = {odd for odd in each.odd if odd.grade.evident} | wrong.get(target, set())
        case.wrong_at[target] = [each.time for each in odd]
        case.wrong_how |= {(target, each.time): WrongAnswer(each.grade.kind, each.grade.whose) for each in odd}
    for page in alone:  # its answers are not shown to be wrong, and cannot be trusted
        until = page.wrong[-1].time if page.ended else math.inf
        outside = [time for time in case.wrong_at[page.target] if not page.since <= time <= until]
        case.wrong_at[page.target] = outside + [t for t in answers[page.target].times if page.since <= t <= until]
    case.checked_at = {target: answers[target].times for target, times in case.wrong_at.items() if times}
    blamed = {target: set(times) for target, times in case.wrong_at.items()}
    if excused := [o for t, each in answers.items() for o in each.odd if o.grade.misfit and o.time not in blamed[t]]:
        names = [name for name, _ in collections.Counter(odd.document for odd in excused).most_common()]
        yield Remark("misfits", {"count": len(names), "answers": len(excused)}, names=tuple(names[:_NAMED]))
    compared, count = compared - len(excused), sum(map(len, case.wrong_at.values()))
    case.answers = PassFail(compared - count, count)

    kept = list(graded.kept()) if case.wrong_how else []
    usual = _usual(kept, case.wrong_how)
    for one in kept:
        if how := case.wrong_how.get((one.target, one.time)):
            sound = usual[one.document].text if one.document in usual else None
            case.wrong_how[one.target, one.time] = replace(how, text=one.text, usual=sound)
    found = [_finding(history, group, _example(group, kept)) for group in _together(episodes)]
    found += [_finding(history, group, pages.get(group[0].target)) for group in _together(alone)]
    for finding in found:
        also = ("known_failed",) if misread.keys() & wrong.keys() & set(finding.targets) else ()
        # One fault is one finding, and this one says more.
        drifts = [f for f in case.findings if f.kind == "output_drift" and set(f.targets) & set(finding.targets)]
        case.findings = [each for each in case.findings if each not in drifts]
        shown = replace(finding.evidence, patterns=finding.evidence.patterns + also)
        yield replace(finding, evidence=shown, replaces=("output_drift",) if drifts else ())
    load = history.requests["phase"] == "load"
    measured, fingerprinted = (
        int((load & history.requests[name].notna()).sum()) for name in ("text_chars", "text_fingerprint")
    )
    if measured and not fingerprinted:
        yield Remark("no_fingerprints")
    elif compared < measured * limits.TEXT_MIN_COMPARED_PCT / 100:
        yield Remark("uncompared", {"compared_pct": 100 * compared / measured})


def _known_answers(history: History) -> tuple[dict[str, WrongAnswers], dict[str, Difference]]:
    """For each instance that misread the page several times in a row: when, and an example."""
    judge = known.KnownAnswers(text_groups(history))
    sent: dict[str, list[KnownAnswer]] = collections.defaultdict(list)
    pages = history.known_answers
    for row in pages[pages["target"].isin(history.targets["target"])].to_dict("records"):
        given = {name: value for name, cell in row.items() if (value := evidence.known(cell)) is not None}
        judge.add(answer := msgspec.convert(given, KnownAnswer, strict=False))
        sent[answer.target] += [] if answer.error else [answer]
    episodes, examples = {}, {}
    for target, answers in sent.items():
        runs = [list(run) for wrong, run in itertools.groupby(answers, lambda each: bool(judge.wrong(each))) if wrong]
        if misses := [answer for run in runs if len(run) >= limits.KNOWN_MISSES for answer in run]:
            odd = [
                Odd(max(each.time, 0), known.DOCUMENT, each.number, Grade(GROSS, judge.wrong(each))) for each in misses
            ]
            first, last = answers.index(misses[0]), answers.index(misses[-1])
            ended = last < len(answers) - limits.KNOWN_MISSES
            episodes[target] = WrongAnswers(
                target, odd, (last + 1 if ended else len(answers)) - first, not first, ended
            )
            if (text := misses[0].text) is not None:
                page = difference(known.DOCUMENT, known.KnownPage(misses[0].number).text, text, numbers=True)
                examples[target] = replace(page, target=target)
    return episodes, examples


def _together(episodes: list[WrongAnswers]) -> list[list[WrongAnswers]]:
    """Those of one kind whose onsets lie no further apart than their wrong answers often do."""

    def slack(each: WrongAnswers) -> float:
        return 7 * (each.wrong[-1].time - each.since) / max(len(each.wrong) - 1, 1)

    groups: list[list[WrongAnswers]] = []
    for each in sorted(episodes, key=lambda episode: episode.since):
        for group in groups:
            last = group[-1]
            near = (
                each.since - last.since <= max(slack(each), slack(last)) or len(each.wrong) < limits.WRONG_MIN_ANSWERS
            )
            alike = set(each.kinds) & {kind for other in group for kind in other.kinds}
            if (near or (each.from_start and last.from_start)) and alike and bool(each.against) == bool(last.against):
                group.append(each)
                break
        else:
            groups.append([each])
    return groups


def _usual(kept: list[Kept], wrong: Container[tuple[str, float]]) -> dict[str, Kept]:
    return {each.document: each for each in kept if not each.grade.level and (each.target, each.time) not in wrong}


def _example(group: list[WrongAnswers], kept: list[Kept]) -> Difference | None:
    wrong = {(episode.target, odd.time) for episode in group for odd in episode.wrong}
    usual = _usual(kept, wrong)
    odd = [each for each in kept if (each.target, each.time) in wrong]
    if odd and not usual.keys() & {each.document for each in odd} and group[0].kinds[0] == "unrelated":
        return replace(difference(odd[0].document, "", odd[0].text), target=odd[0].target)
    odd = [each for each in odd if each.document in usual]
    if not (best := max(odd, key=lambda each: (each.grade.kind == group[0].kinds[0], each.grade.level), default=None)):
        return None
    shown = difference(best.document, usual[best.document].text, best.text, numbers=best.grade.kind == "numbers")
    return replace(shown, target=best.target, usual_target=usual[best.document].target, whose=best.grade.whose)


def _finding(history: History, group: list[WrongAnswers], example: Difference | None) -> Finding:
    odd = sorted((each for episode in group for each in episode.wrong), key=Odd.moment)
    whole = replace(group[0], wrong=odd, answers=sum(episode.answers for episode in group))
    named = {target for episode in group for target in (episode.target, *episode.against)}
    cards = evidence.placed(history)
    devices = {card for target in named if (card := cards[target])}
    on_them = [target for target, card in cards.items() if card in devices]
    by_page, undecided, everyone = odd[0].document == known.DOCUMENT, bool(group[0].against), len(named) == len(cards)
    whole_card = set(on_them) == named and len(named) > len(devices) and not (everyone or undecided)
    scores = _own_scores(history, group)
    patterns = {
        "undecided": undecided,
        "known": by_page,
        "own_text": bool(scores),
        "whole_card": whole_card,
        "fleet_wide": everyone and len(named) > 1 and not undecided,
        "from_start": all(episode.from_start for episode in group),
    }
    struck = collections.Counter(each.document for each in odd)
    whose = collections.Counter(each.grade.whose for each in odd if each.grade.whose)
    few = not by_page and len(struck) <= min(_NAMED, len(odd) / 4, history.load_of("document").nunique().item() / 2)
    step = "check_concurrency" if whole.kinds[0] == "swapped" else "check_wrong_output"
    if step == "check_wrong_output" and everyone and patterns["from_start"]:
        step = "check_setup_for_text"
    return Finding(
        "wrong_output",
        onset_s=odd[0].time,
        recovered_s=odd[-1].time if all(episode.ended for episode in group) else None,
        measure="misread_pct" if by_page else "wrong_pct",
        size=share_pct(len(odd), whole.answers),
        samples=whole.answers,
        next_step="settle_outputs" if undecided else "check_card" if whole_card else step,
        targets=tuple(target for target in cards if target in named),
        devices=tuple(sorted(devices)),
        documents=tuple(sorted(struck)) if few else (),
        evidence=Evidence(
            excerpt=_truncation(history, named, odd[0].time) if "repetition" in whole.kinds else None,
            patterns=tuple(name for name, holds in patterns.items() if holds),
            values=scores,
            wrong=WrongText(
                tuple(whole.kinds),
                tuple(name for name, _ in whose.most_common(_NAMED)) if "swapped" in whole.kinds else (),
                example,
                int(history.load_of("target", where=history.requests["truncated"] > 0)["target"].isin(named).sum()),
            ),
        ),
    )


def _own_scores(history: History, group: list[WrongAnswers]) -> dict[str, float]:
    """The medians of the answers that their documents' own text refutes."""
    columns = [name for name in Scores._fields if name.startswith("own_")]
    load = history.load_of("target", "start", *columns)
    theirs = pd.concat(
        load[(load["target"] == each.target) & load["start"].isin([odd.time for odd in each.wrong if odd.grade.own])]
        for each in group
    ).dropna(subset="own_words_pct")
    medians = theirs[columns].fillna({"own_numbers_pct": 100, "own_pages_pct": 100}).fillna(0).median()
    return {name: float(medians[name]) for name in columns} if len(theirs) else {}


def _truncation(history: History, targets: set[str], onset: float) -> Excerpt | None:
    """MinerU logs that a model's output reached its limit, as a loop's does."""
    events = history.events[(history.events["kind"] == "bad_output") & (history.events["time"] >= onset - 2)]
    rows = events.loc[events["target"].isin(targets) | events["target"].isna(), ["time", "text", "target", "source"]]
    return next((Excerpt(*map(evidence.known, row)) for row in rows.itertuples(index=False)), None)
