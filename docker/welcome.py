#!/usr/bin/env python
"""Gives an empty store its first campaign, says where the dashboard is, and waits to be used."""

import signal
import subprocess
import sys
from pathlib import Path

from diffbench.cli import exits
from diffbench.cli.output import say
from diffbench.sdk import access
from diffbench.sdk.client import Client
from diffbench.sdk.errors import BadInput, BenchFailure

_SECONDS = 20
# The health check looks for it, and start-afresh removes it.
_READY = Path("/scratch/diffbench-ready")


def _main(address: str, dashboard_port: str) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with Client(address) as client:
        is_empty = not client.runs(limit=1)
    if is_empty:
        campaign = ["diffbench", "fuzz", "--remote", address, "--seconds", str(_SECONDS)]
        if (status := subprocess.call(campaign)) not in (exits.CLEAN, exits.FAULT):
            sys.exit(status)
    say(f"Dashboard at {access.dashboard_link('127.0.0.1', int(dashboard_port))}")
    say("For --remote: export DIFFBENCH_TOKEN=$(docker compose exec -T client token)")
    _READY.touch()
    signal.pause()


if __name__ == "__main__":
    try:
        _main(*sys.argv[1:])
    except (BadInput, BenchFailure) as error:
        # After a reboot, Docker starts the containers in any order, and this one again.
        sys.exit(str(error))
