"""The wait after a failure, which spares a broken or full server a flood."""

import math

from soak.model.outcomes import UNFINISHED, kind_of, touches_card
from soak.model.records import Request

PAUSE_AFTER_FAILURE_S = 1.0


class Backoff:
    def __init__(self) -> None:
        self._passed: set[str | None] = set()  # documents
        self._last_pass: dict[tuple[str, bool], float] = {}  # its end, by target and whether it touched the card

    def after(self, request: Request) -> float:
        """Seconds to wait. It is to be asked of every request, as that ends.

        A document that has never passed says nothing of a server that is passing others, and a wait would only lighten
        the load. Office files pass on a broken card, so they vouch for no other kind.
        """
        on_card = touches_card(kind_of(request.document))
        if request.outcome == "ok":
            self._passed.add(request.document)
            self._last_pass[request.target, on_card] = request.start + (request.duration_s or 0)
            return 0
        last_pass = max(self._last_pass.get((request.target, each), -math.inf) for each in (True, on_card))
        unreadable = request.document not in self._passed and request.outcome not in ("overloaded", UNFINISHED)
        return 0 if unreadable and last_pass > request.start - PAUSE_AFTER_FAILURE_S else PAUSE_AFTER_FAILURE_S
