"""Serves an installed tool or eval by name. Each import is late: a process needs only its own."""

from contextlib import AbstractContextManager

from diffbench.sdk import plugins
from diffbench.sdk.errors import BadInput
from diffbench.sdk.specs import parse_tool


def host_tool(label: str, address: str) -> AbstractContextManager[str]:
    spec = parse_tool(label)
    if spec.settings:
        raise BadInput(f"{', '.join(spec.settings)} is for each run to set, not for the service")
    tool = plugins.find("tool", spec.name).load().open(spec.launch_options)
    from diffbench.sdk.serving import serve_tool

    return serve_tool(tool, address)


def host_eval(name: str, address: str) -> AbstractContextManager[str]:
    from diffbench.sdk.serving import serve_eval

    return serve_eval(plugins.find("eval", name).load(), address)
