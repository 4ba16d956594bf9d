"""The load of a comparison: rounds in which both sides are sent the same documents."""

import random
from collections.abc import Callable, Sequence

import gevent
import httpx
from gevent.pool import Group

from soak.load.backoff import PAUSE_AFTER_FAILURE_S
from soak.load.messages import LoadLease
from soak.load.sender import Sender


class Rounds:
    """A lease's sessions are pairs, baseline then candidate, dealt to its lanes in turn.

    A lane waits for all of a round's answers before its next. Were each pair to go on by itself, the queue would gather
    on the slower side, and a server 2% slower would show several times the latency.
    """

    def __init__(self, sender: Sender, turns: Callable[[], int]) -> None:
        self.open = 0
        self._sender, self._turns = sender, turns
        self._clients: dict[int, httpx.Client] = {}

    def send(self, lease: LoadLease, lane: int) -> bool:
        """Send one round. False if the lane has no pair to send to."""
        firsts = range(2 * lane, len(lease.sessions) - 1, 2 * lease.lanes)
        whole = [first for first in firsts if all(lease.sessions[first : first + 2])]
        pairs = [(first, turn) for first in whole if (turn := self._sender.next_turn(self._turns)) is not None]
        if not pairs:
            return False
        number, outcomes, sending = pairs[0][1], [], Group()

        def send(session: int, turn: int) -> None:
            if session not in self._clients:
                self._clients[session] = self._sender.client()
            target = lease.sessions[session] or ""
            outcomes.append(self._sender.send_turn(self._clients[session], target, turn, round=number).outcome)

        # A fair coin says which side goes first, so that no drift of the host can favour one.
        coin = random.Random(f"{self._sender.job.seed}/pairs/{number}")
        batches: Sequence[Sequence[tuple[int, int]]]
        if lease.interleave:
            batches = [[(first + side, turn) for first, turn in pairs] for side in coin.sample((0, 1), 2)]
        else:
            batches = [[(first + side, turn) for first, turn in pairs for side in coin.sample((0, 1), 2)]]
        self.open += 1
        try:
            for batch in batches:
                for session, turn in batch:
                    sending.spawn(send, session, turn)
                sending.join(raise_error=True)
            if set(outcomes) != {"ok"}:
                gevent.sleep(PAUSE_AFTER_FAILURE_S)
        finally:
            sending.kill()
            self.open -= 1
        return True
