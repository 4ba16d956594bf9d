"""Sentences, lists and figures in the language of a page."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from soak import i18n
from soak.errors import UsageError
from soak.i18n import Translatable, _
from soak.text import format_duration

UNKNOWN = "–"
SIMULATED = _("Simulated data: nothing here was measured on a real server or card.")
UNITS_OF_TIME = {
    "h": _("h"),
    "min": _("min"),
    "s": _("s"),
}


@dataclass(frozen=True)
class Words:
    """One language. All that it returns is plain text."""

    lang: str = "en"

    @classmethod
    def choose(cls, lang: str | None = None) -> "Words":
        """The language asked for (`zh`, `zh_CN`, `EN`), or else that of the locale."""
        if lang is None:
            return cls(i18n.language())
        name = re.split(r"[-_.]", lang.strip().lower())[0]
        if name not in i18n.LANGUAGES:
            raise UsageError(_("soak does not speak the language {lang!r}. Use --lang en or --lang zh.", lang=lang))
        return cls(name)

    def __call__(self, message: str, /, **fields: object) -> str:
        """A message in this language. A literal here is marked for the catalogue, as one in `_` is."""
        marked = message if isinstance(message, Translatable) else Translatable(message)
        return i18n.translate(marked.fill(**fields), self.lang)

    def stored(self, text: object) -> str:
        """A stored text: soak's own in this language, anyone else's as it is, and an empty one if it is missing."""
        return i18n.translate(text, self.lang) if isinstance(text, str) else ""

    def duration(self, seconds: float | None) -> str:
        if seconds is None or not math.isfinite(seconds):
            return UNKNOWN
        # Nobody needs the minutes of a hundred hours.
        text = (
            _("{hours} h", hours=f"{seconds / 3600:,.0f}")
            if seconds >= 100 * 3600
            else format_duration(round(max(seconds, 0), 3))
        )
        return self(text)

    def figures(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The fields of a message, with those whose names end in a unit written out in it."""
        return {
            name: self.duration(value) if name.endswith("_s") else percent(value) if name.endswith("_pct") else value
            for name, value in values.items()
        }

    @property
    def comma(self) -> str:
        """Between the items of a list."""
        return self(_(", "))

    @property
    def space(self) -> str:
        """Between sentences."""
        return "" if self.lang == "zh" else " "

    def aside(self, text: str, aside: str) -> str:
        return self(_("{text} ({aside})"), text=text, aside=aside)

    def labelled(self, label: str, text: str) -> str:
        return self(_("{label}: {text}"), label=label, text=text)

    def quoted(self, text: str) -> str:
        return self(_("“{text}”"), text=text)

    def series(self, items: Iterable[str], limit: int = 6) -> str:
        """`a, b and c`, or `a, b and 7 more` past the limit."""
        names = list(items)
        comma = self.comma
        if len(names) > limit:
            return self(_("{first} and {n:,} more"), first=comma.join(names[:limit]), n=len(names) - limit)
        return (
            self(_("{first} and {last}"), first=comma.join(names[:-1]), last=names[-1]) if names[1:] else "".join(names)
        )

    def paragraph(self, sentences: Iterable[str | None]) -> str:
        return self.space.join(filter(None, sentences))


def number(value: float | None, digits: int = 3) -> str:
    """About so many significant digits, and never an exponent."""
    if value is None or not math.isfinite(value):
        return UNKNOWN
    decimals = min(max(digits - 1 - math.floor(math.log10(abs(value))), 0), 6) if value else 0
    text = f"{value:,.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def percent(value: float | None) -> str:
    """To one decimal, but 100% and 0% only when they are true."""
    if value is None or not math.isfinite(value):
        return UNKNOWN
    if 99.9 < value < 100 - 1e-6:
        return ">99.9%"
    if 1e-6 < value < 0.1:
        return "<0.1%"
    return f"{value:.1f}".removesuffix(".0") + "%"
