"""What `--tool` takes: `name[:key=value,...]`, `grpc://host:port[?key=value,...]` or a command."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from diffbench.sdk.devices import DEFAULT_DEVICE
from diffbench.sdk.errors import BadInput

# These pick a service rather than travel with each call. Only a launcher acts on them: to an
# intermediary they are part of a registered name, so that no RPC can start a program.
_LAUNCH_OPTIONS = ("device", "python")
_NAMED = re.compile(r"[\w.-]*(:.*)?", re.DOTALL)
_ADDRESS = r"(?:[\w.-]+|\[[\da-fA-F:]+\]):\d{1,5}"
# Several addresses are replicas of one tool.
_REMOTE = re.compile(rf"grpc://(?P<address>{_ADDRESS}(?:,{_ADDRESS})*)(?:\?(?P<rest>.*))?")
# A comma inside a value, as in a path, is not followed by `key=`.
_SEPARATOR = re.compile(r",(?=[\w-]+=)")


@dataclass(frozen=True)
class ToolSpec:
    label: str
    name: str = ""
    address: str = ""
    launch_options: Mapping[str, str] = field(default_factory=dict)
    settings: Mapping[str, str] = field(default_factory=dict)

    @property
    def service(self) -> str:
        """The name under which the service for this spec is registered."""
        return tool_label(self.name, self.launch_options)

    def with_settings(self, settings: Mapping[str, str]) -> str:
        """The label of the same service, with `settings` beneath this spec's own."""
        travelling = {key: value for key, value in settings.items() if key not in _LAUNCH_OPTIONS}
        label = tool_label(self.name, {**travelling, **self.settings, **self.launch_options})
        return f"grpc://{self.address}{label.replace(':', '?', 1)}" if self.address else label


def tool_label(name: str, options: Mapping[str, str]) -> str:
    pairs = ",".join(f"{key}={value}" for key, value in sorted(options.items()))
    return f"{name}:{pairs}" if pairs else name


def is_name(label: str) -> bool:
    """Anything else is a command. To an intermediary, that too is only a registered name."""
    return bool(_NAMED.fullmatch(label))


def parse_tool(label: str) -> ToolSpec:
    if not is_name(label):
        return ToolSpec(label, label)
    if label.startswith("grpc://"):
        if not (remote := _REMOTE.fullmatch(label)):
            raise BadInput(f"tool {label!r} is not of the form grpc://host:port")
        return ToolSpec(label, address=remote["address"], settings=_pairs(label, remote["rest"]))
    name, _, rest = label.partition(":")
    settings = _pairs(label, rest)
    launch_options = {key: settings.pop(key) for key in _LAUNCH_OPTIONS if key in settings}
    if launch_options.get("device") == DEFAULT_DEVICE:
        del launch_options["device"]
    return ToolSpec(label, name, launch_options=launch_options, settings=settings)


def _pairs(label: str, text: str | None) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for pair in _SEPARATOR.split(text) if text else ():
        key, _, value = pair.partition("=")
        if not key or not value:
            raise BadInput(f"tool {label!r}: {pair!r} is not of the form setting=value")
        if key in pairs:
            raise BadInput(f"tool {label!r} sets {key} twice")
        pairs[key] = value
    return pairs
