"""The claims in words: how each stands, on what evidence, and what would show one that is not shown."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from soak.i18n import Translatable, _, pgettext
from soak.model.claims import Check, Claim, Status, Value
from soak.model.findings import ClaimName
from soak.report.labels import KIND_TITLES
from soak.report.language import Words

CLAIMS: dict[ClaimName, Translatable] = {
    "load_arrived": _("The load arrived"),
    "everyone_served": _("Everyone served"),
    "text_right": _("The text was the document's"),
    "no_ageing": _("It did not age"),
    "nothing_unexplained": _("Nothing is unexplained"),
}
VALUES: dict[Value, Translatable] = {
    "good": pgettext("verdict", "good"),
    "bad": pgettext("verdict", "bad"),
    "unsure": pgettext("verdict", "unsure"),
}
_STATUSES: dict[Status, tuple[Translatable, Value]] = {
    "proved": (_("proved"), "good"),
    "refuted": (_("refuted"), "bad"),
    "not_shown": (_("not shown"), "unsure"),
}


@dataclass(frozen=True)
class ClaimWording:
    words: Words
    instances: Callable[[Iterable[str]], str]

    def sentence(self, check: Check, message: Translatable | None) -> str:
        """Its text or its remedy."""
        if message is None:
            return ""
        return self.words(message, **self.words.figures(message.fields) | {"names": self.instances(check.targets)})

    def evidence(self, checks: Iterable[Check]) -> str:
        words, checks = self.words, list(checks)
        kinds = dict.fromkeys(words(KIND_TITLES[each.finding.kind]) for each in checks if each.finding)
        found = words("Found: {kinds}.", kinds=words.series(kinds)) if kinds else None
        return words.paragraph([found, *(self.sentence(each, each.text) for each in checks[:4] if not each.finding)])

    def remedy(self, checks: Iterable[Check]) -> str:
        return self.words.paragraph(dict.fromkeys(self.sentence(each, each.remedy) for each in checks))

    def explanation(self, claim: Claim) -> str:
        return self.words.paragraph([self.evidence(claim.deciding), self.remedy(claim.deciding)])

    def rows(self, claims: Iterable[Claim]) -> list[tuple[Value, str, str, str]]:
        """For each: its colour, status, title and explanation."""
        return [
            (tone, self.words(status), self.words(CLAIMS[claim.name]), self.explanation(claim))
            for claim in claims
            for status, tone in [_STATUSES[claim.status]]
        ]

    def as_json(self, claims: Iterable[Claim]) -> list[dict[str, object]]:
        return [
            {
                "claim": claim.name,
                "status": claim.status,
                "blocks": claim.blocks,
                "text": self.evidence(claim.deciding),
                "remedy": self.remedy(claim.deciding) or None,
            }
            for claim in claims
        ]
