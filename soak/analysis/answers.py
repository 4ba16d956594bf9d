"""A run's answers beside each other: how each is graded, and how two texts differ."""

import collections
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple, cast

import numpy as np
import pandas as pd
from rapidfuzz.distance import Levenshtein

from soak.analysis.evidence import known
from soak.history import History, by_target
from soak.model import thresholds as limits
from soak.model.answers import USUAL, Comparer, Grade, Reference, text_group
from soak.model.findings import Change, Coverage, Difference, Unwatched
from soak.model.fingerprint import Fingerprint, unpack
from soak.model.own_text import Scores
from soak.model.wrong_output import Answers, Odd
from soak.protocols.content import BLANK, content

_TOKEN = re.compile(r"(?:\d+(?:[.,]\d+)*|[A-Za-z\u00c0-\u07ff]+|\S)\s*")
_NO_MARKUP = dict.fromkeys(BLANK, " ")
_CHANGES = 6
_CONTEXT, _JOINED = 8, 3  # tokens on each side of a change, and between two that are shown as one
_MAX_CHARS = 400


class Kept(NamedTuple):
    time: float
    target: str
    document: str
    text: str
    grade: Grade


def text_groups(history: History) -> dict[str, str]:
    rows = history.targets[["target", "peer_group", "version", "generation", "model"]].itertuples(index=False)
    return {row[0]: text_group(*map(known, row[1:])) for row in rows}


def own_grades(requests: pd.DataFrame) -> list[Grade | None]:
    """Of each row, by its document's own text. Few rows differ in their scores, so each set of them is graded once."""
    scores = requests[list(Scores._fields)]
    kinds = scores.groupby(list(scores), dropna=False).ngroup().to_numpy()
    grades = [Scores(*row).grade() for row in scores.iloc[np.unique(kinds, return_index=True)[1]].to_numpy()]
    return [grades[kind] for kind in kinds]


def own_text_coverage(history: History) -> Iterator[Coverage]:
    """For each instance, the share of its answers that had an own text to be held against, and why the rest had not."""
    load = history.load_of("target", "own_unchecked", where=history.requests["content_chars"].notna())
    for target, rows in by_target(load):
        reasons = rows["own_unchecked"].value_counts()
        pct = 100 - 100 * int(reasons.sum()) / len(rows)
        why = cast(Unwatched, f"own_{reasons.index[0]}") if pct < 100 else None
        yield Coverage("own_text", target, pct, pct > 0, why)


def _unpacked(packed: object) -> Fingerprint | None:
    return unpack(packed) if isinstance(packed, str) else None


class Graded:
    """With hindsight: a document's first answers are held against the reference that later ones completed."""

    def __init__(self, history: History, groups: Mapping[str, object] | None = None) -> None:
        named = {target: str(group) for target, group in (groups or text_groups(history)).items()}
        self.history, self.comparer = history, Comparer(named)
        requests = history.requests
        chosen = (requests["phase"] == "load") & requests["passed"] & requests["target"].isin(self.comparer.groups)
        chosen &= requests["document"].notna() & (
            requests["text_fingerprint"].notna() | requests["own_words_pct"].notna()
        )
        self._rows = requests.loc[chosen, ["start", "target", "document", "text_fingerprint"]]
        self._own = own_grades(requests.loc[chosen, list(Scores._fields)])
        for (_, target, document, packed), own in zip(self._rows.itertuples(False, None), self._own, strict=True):
            if answer := _unpacked(packed):
                self.comparer.learn(target, document, answer, own)
        members = {group: target for target, group in self.comparer.groups.items()}
        self._references = {key: self.comparer.reference(members[key[0]], key[1]) for key in self.comparer.documents}

    def reference(self, target: str, document: str) -> Reference | None:
        return self._references.get((self.comparer.groups.get(target, ""), document))

    def grade(self, target: str, document: str, packed: str, own: Grade | None = None) -> Grade | None:
        return self.comparer.grade(self.reference(target, document), _unpacked(packed), own)

    def answers(self) -> dict[str, Answers]:
        answers, canned = {target: Answers([], []) for target in self.comparer.groups}, self._canned()
        for (start, target, document, packed), own in zip(self._rows.itertuples(False, None), self._own, strict=True):
            if (grade := self.grade(target, document, packed, own)) and (own or grade.level or document not in canned):
                answers[target].times.append(start)
                if grade is not USUAL:
                    answers[target].odd.append(Odd(start, document, hash(packed), grade))
        return answers

    def _canned(self) -> set[str]:
        """Documents whose usual text is that of several other files too, so that agreeing with it shows nothing."""
        files = dict(self.history.documents[["document", "sha256"]].dropna().itertuples(False, None))
        alike = collections.defaultdict(set)
        for (_, document), reference in self._references.items():
            if reference and document in files:
                alike[reference.centre].add(document)
        shared = (names for names in alike.values() if len({files[name] for name in names}) >= limits.WRONG_MIN_ANSWERS)
        return set().union(*shared)

    def kept(self) -> Iterator[Kept]:
        rows = self.history.texts[["time", "target", "document", "text", "fingerprint"]]
        for time, target, document, text, packed in rows.itertuples(index=False, name=None):
            yield Kept(time, target, document, known(text) or "", self.grade(target, document, packed) or USUAL)


def difference(document: str, usual: str, other: str, *, numbers: bool = False) -> Difference:
    """The largest changes of content, by edit distance over words. With `numbers`, changed numbers first."""
    left, right = (_TOKEN.findall(content(text).translate(_NO_MARKUP)) for text in (usual, other))
    spans: list[list[int]] = []
    for step in Levenshtein.opcodes(*([token.strip() for token in side] for side in (left, right)), score_hint=64):
        if step.tag == "equal":
            continue
        if spans and step.src_start - spans[-1][1] <= _JOINED:
            spans[-1][1], spans[-1][3] = step.src_end, step.dest_end
        else:
            spans.append([step.src_start, step.src_end, step.dest_start, step.dest_end])

    def weight(place: int) -> tuple[bool, int]:
        a, b, c, d = spans[place]
        ours, theirs = ([token.strip() for token in side if token[0].isdigit()] for side in (left[a:b], right[c:d]))
        return numbers and ours != theirs, b - a + d - c

    def change(place: int) -> Change:
        """Its context stops at the neighbouring changes, since it is shown on both sides."""
        a, b, c, d = spans[place]
        first = max(a - _CONTEXT, spans[place - 1][1] if place else 0)
        last = min(b + _CONTEXT, spans[place + 1][0] if place + 1 < len(spans) else len(left))
        return Change(*map(_excerpt, (left[first:a], left[a:b], right[c:d], left[b:last])))

    largest = sorted(range(len(spans)), key=weight, reverse=True)[:_CHANGES]
    return Difference(document, tuple(map(change, sorted(largest))), len(spans) - len(largest))


def _excerpt(tokens: list[str]) -> str:
    text = re.sub(r"\s+", " ", "".join(tokens))
    return text if len(text) <= _MAX_CHARS else f"{text[: _MAX_CHARS * 3 // 4]} … {text[-_MAX_CHARS // 4 :]}"
