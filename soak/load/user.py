"""A user class for a plain locustfile."""

import locust  # it patches the interpreter, which must happen before anything imports ssl

# isort: split
import itertools
import os
import time
import uuid
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import ClassVar

import gevent
import msgspec
from gevent.lock import Semaphore
from locust.exception import StopTest

from soak import bundled
from soak.corpus.index import index
from soak.corpus.names import locate
from soak.corpus.shuffle import Shuffle
from soak.errors import SoakError
from soak.load.attempt import attempt
from soak.load.backoff import PAUSE_AFTER_FAILURE_S
from soak.model.apis import ApiChoice
from soak.model.outcomes import JUDGED
from soak.model.records import Request
from soak.protocols.client import make_client
from soak.protocols.detect import check_options, detect
from soak.scenario.model import Scenario
from soak.scenario.reading import validate

__all__ = ["MinerUUser"]


class ParseFailed(Exception):
    """Its text is the outcome alone, since Locust keeps an entry for each distinct error."""


class MinerUUser(locust.User):
    """Sends a corpus to `host`, and reports each judged answer to Locust. Subclass it and set these attributes."""

    abstract = True
    corpus: str | Path = bundled.CORPUS
    seed = 0
    api: ApiChoice = "auto"
    backend: str | None = None
    options: ClassVar[dict[str, str]] = {}
    http: ClassVar[dict[str, object]] = {}  # as a scenario's [http]
    timeout_s = 1200.0
    unique_uploads = False
    api_key_env = "MINERU_API_KEY"
    ca_file: str | None = None

    def on_start(self) -> None:
        keys = {"api": self.api, "backend": self.backend, "timeout": f"{self.timeout_s}s", "http": self.http}
        try:
            scenario = validate(Scenario, keys | {"unique_uploads": self.unique_uploads}, type(self).__name__)
            options = {name: [str(value)] for name, value in self.options.items()}
            self.client = make_client(os.environ.get(self.api_key_env), self.ca_file)
            self._documents = _documents(Path(self.corpus), self.seed)
            url = (self.host or "http://127.0.0.1:8000").rstrip("/")
            self._target = detect(self.client, url, 0, scenario.asked_api, settings=scenario.settings())
            self._settings = msgspec.structs.replace(scenario.settings(self._target.api), options=options)
            check_options(self._target, self.backend, options)
        except SoakError as error:
            self.environment.process_exit_code = error.exit_code
            raise StopTest(str(error)) from error

    def on_stop(self) -> None:
        if hasattr(self, "client"):
            self.client.close()

    def parse(self, path: Path) -> Request:
        """Send one file and judge its answer. Listeners of Locust's request event find it in `context["request"]`."""
        request = Request(id=uuid.uuid4().hex, start=time.time(), target=self._target.target, document=path.name)
        attempt(self.client, self._target, self._settings, path, request, self._report)
        return request

    @locust.task
    def parse_next(self) -> None:
        if self.parse(next(self._documents)).outcome != "ok":
            gevent.sleep(PAUSE_AFTER_FAILURE_S)

    def _report(self, request: Request) -> None:
        if request.outcome in JUDGED:
            self.environment.events.request.fire(
                request_type="POST",
                name=self._target.api,
                response_time=1000 * (request.duration_s or 0),
                response_length=request.answer_bytes or 0,
                exception=None if request.outcome == "ok" else ParseFailed(request.outcome),
                context={"request": request},
            )


_indexing = Semaphore()


def _documents(path: Path, seed: int) -> Iterator[Path]:
    with _indexing:  # users start together, and must share the shuffled order
        return _shuffled(path, seed)


@cache
def _shuffled(path: Path, seed: int) -> Iterator[Path]:
    corpus = index(path)
    shuffle = Shuffle(len(corpus.documents), seed)
    return (locate(corpus.root, corpus.documents[shuffle[turn]].document) for turn in itertools.count())
