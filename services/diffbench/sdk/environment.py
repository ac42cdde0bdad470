"""Limits that a service's operator may set, and the variables that a tool must not inherit."""

import math
import os
from collections.abc import Mapping
from contextlib import suppress

from diffbench.sdk.errors import BadInput

# The launcher names here the folder in which its intermediary keeps uploads.
BLOB_FOLDER = "DIFFBENCH_BLOB_FOLDER"
# The store's URL may hold a password. And a command that starts a bench of its own would wait in
# the queue behind the very run that it serves.
_WITHHELD = {
    "DIFFBENCH_TOKEN",
    "DIFFBENCH_TOKEN_FILE",
    "DIFFBENCH_PEER_TOKEN",
    "DIFFBENCH_PEER_TOKEN_FILE",
    "DIFFBENCH_TLS_CERT",
    "DIFFBENCH_TLS_KEY",
    "DIFFBENCH_DB",
    "DIFFBENCH_QUEUE",
    BLOB_FOLDER,
}


def for_tools(variables: Mapping[str, str]) -> dict[str, str]:
    """For a compiler, a user's command, or a service on a private socket."""
    return {name: value for name, value in variables.items() if name not in _WITHHELD}


def number_in(variable: str, default: float) -> float:
    text = os.environ.get(variable, "")
    with suppress(ValueError):
        if 0 <= (number := float(text or default)) < math.inf:
            return number
    raise BadInput(f"{variable} must be a number, 0 or more, not {text!r}")
