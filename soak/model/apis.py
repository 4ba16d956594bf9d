"""The protocols that soak speaks, and what a server of each can do.

A new one takes a row here and a module or, if a table can describe it, a preset in presets.toml.
"""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import msgspec

DEFAULT_TIMEOUT_S = 1200.0  # of a whole request
QUEUE_TIMEOUT_S = 3600.0  # of one that waits in a queue


class HttpApi(msgspec.Struct, kw_only=True):
    """An upload API, with the keys of `[http]`. Its expressions are JMESPath, and its paths lie under the target."""

    path: str
    method: str = "POST"
    upload: Literal["multipart", "base64", "raw"] = "multipart"
    file_field: str = "file"
    fields: dict[str, Any] = {}
    fields_for: dict[str, dict[str, Any]] = {}
    text: str | None = None
    failed: str | None = None
    error: str | None = None
    task: str | None = None
    poll: str | None = None
    done: str | None = None
    fetch: str | None = None
    cancel: str | None = None
    health: str | None = None


class Settings(msgspec.Struct):
    """How a target is sent its documents. It holds secrets, and is never stored."""

    backend: str | None = None
    options: dict[str, list[str]] = {}
    timeout_s: float = DEFAULT_TIMEOUT_S
    unique_uploads: bool = False
    headers: dict[str, str] = {}
    secret_headers: list[str] = []  # their names
    http: HttpApi | None = None

    @property
    def secrets(self) -> list[str]:
        """The last word of each secret header, which is the key in `Bearer KEY`."""
        return [self.headers[name].split()[-1] for name in self.secret_headers if self.headers.get(name)]


class Preset(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    title: str
    command: str | None = None
    route: str
    sign: str
    version: str | None = None
    takes_office: bool = True
    http: dict[str, Any]


PRESETS = msgspec.convert(tomllib.loads(Path(__file__).with_name("presets.toml").read_text("utf-8")), dict[str, Preset])


@dataclass(frozen=True)
class Capabilities:
    """All that code outside `soak.protocols` may assume of a server."""

    health: tuple[str, ...] = ("/health", "/v1/health")  # the routes to try
    takes_office: bool = True  # if not, Office files are left out of the corpus
    refuses: tuple[str, ...] = ()  # types of file that it refuses by design, though others of its protocol take them
    engine_option: Literal["backend", "tier"] | None = None  # which chooses how it parses
    guards_server_url: bool = False  # it refuses the option `server_url` while it listens on every address
    retention_s: float | None = None  # for how long it keeps a task's files, by default
    usage: str | None = None  # the route whose `current.jobs_created` counts its requests since it started


@dataclass(frozen=True)
class Protocol:
    exchange: str  # its subclass of `Exchange`, as module:name; imported only when it is needed
    route: str = "/"  # that takes the document, unless a table says; MinerU 4 puts /v1 before it
    timeout_s: float = DEFAULT_TIMEOUT_S
    capabilities: Capabilities = Capabilities()
    generations: Mapping[int, Capabilities] = field(default_factory=dict)  # where major versions differ


_MINERU = {
    2: Capabilities(health=(), refuses=("office",), engine_option="backend"),
    3: Capabilities(health=("/health",), engine_option="backend", guards_server_url=True, retention_s=86400),
    4: Capabilities(health=("/v1/health",), engine_option="tier", retention_s=86400, usage="/v1/usage"),
}
_TABLE = "soak.protocols.table:TableExchange"  # whose health route is the table's
# `auto` takes the first that fits.
APIS = {
    "file-parse": Protocol("soak.protocols.mineru:MinerUExchange", "/file_parse", generations=_MINERU),
    "tasks": Protocol("soak.protocols.mineru:TasksExchange", "/tasks", QUEUE_TIMEOUT_S, generations=_MINERU),
    "jobs": Protocol("soak.protocols.jobs:JobsExchange", "/parse/jobs", QUEUE_TIMEOUT_S, generations=_MINERU),
    # A model server takes page images.
    "openai": Protocol(
        "soak.protocols.openai:OpenAIExchange", "/v1/chat/completions", capabilities=Capabilities(takes_office=False)
    ),
    **{
        name: Protocol(_TABLE, capabilities=Capabilities(health=(), takes_office=preset.takes_office))
        for name, preset in PRESETS.items()
    },
    "http": Protocol(_TABLE, capabilities=Capabilities(health=())),
}

if TYPE_CHECKING:
    Api = str
    ApiChoice = str
else:
    Api, ApiChoice = Literal[*APIS], Literal["auto", *APIS]


def merged_headers(under: Mapping[str, str], over: Mapping[str, str]) -> dict[str, str]:
    replaced = {name.lower() for name in over}
    return {name: value for name, value in under.items() if name.lower() not in replaced} | dict(over)


def is_table(api: str | None) -> bool:
    return protocol_of(api).exchange == _TABLE


def protocol_of(api: str | None) -> Protocol:
    """The first one, for a server whose API is unknown, as in an imported run."""
    return APIS.get(api or "") or next(iter(APIS.values()))


def capabilities_of(api: str | None, generation: int | None) -> Capabilities:
    protocol = protocol_of(api)
    return protocol.generations.get(generation or 0, protocol.capabilities)
