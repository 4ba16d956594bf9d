"""The kinds of value that scenarios are made of."""

import json
import os
import re
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, model_validator

from soak.errors import UsageError
from soak.i18n import _
from soak.secrecy import MIN_CHARS, SECRET_NAME
from soak.text import host_and_port, map_texts, parse_duration, redact

AUTO = "http://auto"  # how the target `auto`, every server found on this host, reads until it is replaced
MAX_TARGETS = 4096
MAX_WORKERS = 20_000
MAX_RATE = 10_000
MAX_SECONDS = 366 * 86400
FROM_ENVIRONMENT = "env:"

_RANGE = re.compile(r"(https?://(?:\[[^\]]*\]|[^/:]*):)(\d{1,5})\s*[-–~]\s*(\d{1,5})(/.*)?", re.IGNORECASE)
_ROUTE = re.compile(r"(/v1)?(/file_parse|/tasks|/docs|/health|/chat/completions)?$")


class Section(BaseModel):
    """A table of a scenario. Keys may be in any letter case, with `-` for `_`."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, str_strip_whitespace=True)

    @model_validator(mode="before")
    @classmethod
    def _fold_keys(cls, data: Any) -> Any:
        return fold_keys(data) if isinstance(data, dict) else data


def fold_keys(table: dict[str, Any]) -> dict[str, Any]:
    folded = {key.strip().lower().replace("-", "_"): value for key, value in table.items()}
    if len(folded) < len(table):
        raise ValueError(_("a key is given twice, in two spellings; keep one"))
    return folded


def expand_targets(texts: list[str]) -> list[str]:
    """Base URLs, with each range of ports written out."""
    targets: list[str] = []
    for text in texts:
        url = text if "://" in text else "http://" + re.sub(r"^:?(?=\d+(-\d+)?$)", "127.0.0.1:", text)
        if match := _RANGE.fullmatch(url):
            first, last = int(match[2]), int(match[3])
            if not 0 <= last - first < MAX_TARGETS:
                raise ValueError(
                    _("the ports of {text} must rise, and be at most {limit}", text=text, limit=MAX_TARGETS)
                )
            targets += [_base_url(f"{match[1]}{port}{match[4] or ''}") for port in range(first, last + 1)]
        else:
            targets.append(_base_url(url))
        if len(targets) > MAX_TARGETS:
            raise ValueError(_("there are more than {limit} targets", limit=MAX_TARGETS))
    return list(dict.fromkeys(targets))


def _base_url(url: str) -> str:
    if "@" in url or "?" in url:
        raise ValueError(_("a target may hold no password or query, since it is stored; put the key in MINERU_API_KEY"))
    try:
        parts = urlsplit(url)
        valid = (
            parts.scheme in ("http", "https") and parts.port != 0 and re.fullmatch(r"[\w.:-]+", parts.hostname or "")
        )
    except ValueError:
        valid = False
    if not valid:
        raise ValueError(
            _("{url!r} is not a target; write it like http://127.0.0.1:8000 or http://127.0.0.1:8000-8023", url=url)
        )
    return f"{parts.scheme}://{parts.netloc.lower()}{_ROUTE.sub('', parts.path.rstrip('/'), count=1)}"


def placeholders(target: str, index: int, container: str | None) -> dict[str, str]:
    """The values that `commands.fill` puts into a user's command or path for one target."""
    host, port = host_and_port(target)
    values = {"port": str(port), "host": host, "index": str(index)}
    return values | ({"container": container} if container else {})


def _address(text: str) -> str:
    host, __, port = text.rpartition(":")
    if not (port.isascii() and port.isdigit() and 0 < int(port) < 65536):
        raise ValueError(_("{text!r} is not an address; write PORT for loopback, or HOST:PORT", text=text))
    return f"{host or '127.0.0.1'}:{port}"


def _not_a_fraction(percent: float) -> float:
    if 0 < percent < 1:
        raise ValueError(
            _(
                "{percent:g} would mean {percent:g}%; for {value:g}%, write {value:g}",
                percent=percent,
                value=100 * percent,
            )
        )
    return percent


def split_list(text: str) -> list[str]:
    """Items typed with commas, Chinese ones too, or spaces between them."""
    return re.findall(r"[^\s,，、;]+", text)


def _option_values(value: Any) -> list[str]:
    values = value if isinstance(value, list) else [value]
    return [item if isinstance(item, str) else json.dumps(item, default=str) for item in values]


def refuse_secret(name: str, value: str) -> None:
    named = SECRET_NAME.search(name) and len(value) >= MIN_CHARS  # `two_pass=true` is none
    if not value.startswith(FROM_ENVIRONMENT) and (named or redact(value) != value):
        raise ValueError(
            _(
                "`{name}` looks like a secret, and options are stored with the run; put it in a variable and write "
                "{name}=env:VARIABLE",
                name=name,
            )
        )


def _no_secrets(options: dict[str, list[str]]) -> dict[str, list[str]]:
    map_texts(options, refuse_secret)
    return options


def from_environment(value: str) -> str:
    if not value.startswith(FROM_ENVIRONMENT):
        return value
    name = value.removeprefix(FROM_ENVIRONMENT)
    if name not in os.environ:
        raise UsageError(
            _("a value is to be read from the variable {name}, which is not set. Export it first.", name=name)
        )
    return os.environ[name]


def is_verbatim(key: str) -> bool:
    """Whether the keys of the table under this key are a server's, and so are kept as they were typed."""
    return key.endswith("options") or key in ("headers", "fields", "fields_for", "settings")


def _listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


Listed = BeforeValidator(_listed)  # one value stands for a list of one
AnyCase = BeforeValidator(_lower)
Duration = Annotated[
    float,
    Field(gt=0, le=MAX_SECONDS),
    BeforeValidator(lambda value: parse_duration(str(value))),
    PlainSerializer(lambda seconds: f"{seconds:.6f}".rstrip("0").rstrip(".") + "s"),
]
Strings = Annotated[list[str], Listed]
Targets = Annotated[list[str], Field(min_length=1), Listed, AfterValidator(expand_targets)]
Workers = Annotated[int, Field(ge=1, le=MAX_WORKERS)]
Rate = Annotated[float, Field(gt=0, le=MAX_RATE)]
Percent = Annotated[
    float, Field(ge=0, le=100), BeforeValidator(lambda v: v.strip().removesuffix("%") if isinstance(v, str) else v)
]
Success = Annotated[Percent, AfterValidator(_not_a_fraction)]  # a floor of 0.99% would pass anything
Address = Annotated[str, BeforeValidator(str), AfterValidator(_address)]
Options = Annotated[dict[str, Annotated[list[str], BeforeValidator(_option_values)]], AfterValidator(_no_secrets)]
Label = Annotated[str, Field(max_length=200), BeforeValidator(lambda value: " ".join(str(value).split()))]
