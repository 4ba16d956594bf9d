"""Finding out what serves a target, before any load is sent to it."""

import itertools
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

import httpx

from soak.errors import SoakError, UsageError
from soak.i18n import _
from soak.model.apis import APIS, PRESETS, Settings, is_table
from soak.model.records import Target
from soak.protocols.base import Options, exchange_for
from soak.protocols.client import presentable
from soak.protocols.refusal import words_in
from soak.protocols.survey import Survey

T = TypeVar("T")


class UnknownServer(SoakError):
    """It answers, as no server that soak knows does."""


class LockedServer(SoakError):
    """It will not say what it is without a key."""


def in_background(work: Callable[[], T]) -> Future[T]:
    """Work that can be given up: httpx bounds each read and not their sum, so a server can hold it for hours."""
    done: Future[T] = Future()

    def finish() -> None:
        try:
            done.set_result(work())
        except Exception as error:
            done.set_exception(error)

    threading.Thread(target=finish, daemon=True).start()
    return done


def detect(
    client: httpx.Client, url: str, position: int, api: str, timeout_s: float = 10.0, settings: Settings | None = None
) -> Target:
    """Ask only with GET, so that the server parses nothing. An unhealthy server is still recognised."""
    survey = Survey(client, url, timeout_s, api, settings)
    try:
        return in_background(lambda: _identify(survey, position, api)).result(timeout_s + 1)
    except TimeoutError:
        raise survey.silence() from None


def requests_served(client: httpx.Client, target: Target, settings: Settings, timeout_s: float = 10.0) -> int | None:
    """Since the server started, if it says."""
    if not (route := target.capabilities.usage):
        return None
    try:
        current = Survey(client, target.target, timeout_s, settings=settings).get(route).fields.get("current")
    except SoakError:
        return None
    count = current.get("jobs_created") if isinstance(current, dict) else None
    return count if type(count) is int and 0 <= count < 2**53 else None


def check_options(target: Target, backend: str | None, options: Options) -> None:
    exchange_for(target.api).check_options(target, {**options, "backend": [backend]} if backend else options)


def _identify(survey: Survey, position: int, api: str) -> Target:
    if api != "auto" and api not in APIS:
        raise UsageError(_("the API {api!r} is not one of auto, {apis}", api=api, apis=", ".join(APIS)))
    absent = api != "auto" and exchange_for(api).absent
    names = [api] if absent or is_table(api) else sorted(APIS, key=lambda name: name != api)
    for guess, name in itertools.product((False, True), names):
        target = Target(target=survey.url, position=position, api=name)
        if exchange_for(name).recognise(survey, target, guess=guess):
            if api not in ("auto", name):
                raise UsageError(
                    _(
                        "{url} answers as {server}, with no {api} API; use --api {name}",
                        url=survey.url,
                        server=describe(target),
                        api=api,
                        name=name,
                    )
                )
            target.simulated = survey.simulated
            return target
    for route, reply in survey.replies.items():
        if reply.status in (401, 403):
            words = presentable(words_in(reply.fields)) or f"HTTP {reply.status}"
            raise LockedServer(
                _(
                    "{url} refused GET {route} ({words}); give soak the server's API key, in MINERU_API_KEY or "
                    "with --header",
                    url=survey.url,
                    route=route,
                    words=words,
                )
            )
    if absent:
        raise SoakError(_("{url} {lack}, or leave out --api {api}", url=survey.url, lack=absent, api=api))
    health = survey.get("/health")
    if health.status >= 500:
        raise SoakError(
            _(
                "{url} answers HTTP {status}; start the server that stands behind it",
                url=survey.url,
                status=health.status,
            )
        )
    raise UnknownServer(
        _(
            "{url} is an unknown server: it does not answer as MinerU does (GET /health gave HTTP {status}). Give "
            "--target the address of mineru-api, mineru-router or vLLM, or describe this server's API in an [http] "
            "table, which `soak init --target URL` drafts",
            url=survey.url,
            status=health.status,
        )
    )


def describe(target: Target) -> str:
    if target.model or target.generation:
        return target.model or f"MinerU {target.version or f'{target.generation}.x'}"
    preset = PRESETS.get(target.api or "")
    return f"{preset.title} {target.version or ''}".strip() if preset else _("an unknown server")
