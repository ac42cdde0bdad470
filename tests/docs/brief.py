"""Stands for `diffbench` in the manual's commands, and makes the long ones short.

The real parser reads the command as it is written. Only then are its times and counts cut.
"""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from diffbench.cli.parser import build_parser, parse

REAL = Path(sys.executable).with_name("diffbench")
SERVER = Path("server.pid")
# The last of a repeated flag wins.
SHORTER = {
    "generate": "--seconds 1",
    "experiment": "--seconds 0.2 --interval 0.1 --repetitions 1",
    "latency": "--trials 1 --min-runs 2 --min-seconds 0",
    "conformance": "--match test_tanh",
}


def shortened(words):
    arguments = parse(build_parser(), words)
    if arguments.command == "fuzz":
        # This seed meets a bug at once.
        return [*words, *("--count 6" if arguments.count else "--seconds 6").split(), "--seed", "7"]
    if arguments.command == "run" and not any(" " in label for label in arguments.eval):
        return [*words, *["--"] * ("--" not in words), "--quick"]
    if arguments.command == "latency" and not arguments.suites:
        words = [*words, "--match", "mlp"]
    return [*words, *SHORTER.get(arguments.command, "").split()]


def stop_server(folder):
    with suppress(FileNotFoundError, ProcessLookupError):
        os.kill(int((folder / SERVER).read_text()), signal.SIGTERM)


def serve(words):
    """As if in another terminal, which the next server takes over."""
    stop_server(Path())
    with Path("server.log").open("w") as log:
        server = subprocess.Popen([REAL, *words], stdout=subprocess.PIPE, stderr=log)
    SERVER.write_text(str(server.pid))
    if not server.stdout.readline():
        sys.exit(Path("server.log").read_text())


if __name__ == "__main__":
    words = sys.argv[1:]
    if words[0] in ("serve", "dashboard"):
        serve(words)
    else:
        status = subprocess.run([REAL, *shortened(words)]).returncode
        found_a_fault = status == 1 and words[0] != "run"
        sys.exit(0 if found_a_fault else status)
