"""Stands for `diffbench` in the manual's commands, and makes the long ones short.

The real parser reads the command as it is written. Only then are its times and counts cut.
"""

import re
import shlex
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from diffbench.cli.parser import build_parser, parse

REAL = Path(sys.executable).with_name("diffbench")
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
        # A count does the same on a slow machine, and this seed meets a bug at once.
        unlimited = shlex.split(re.sub(r"--(seconds|count) \d+", "", shlex.join(words)))
        count = 6 if arguments.gradients else 20
        return [*unlimited, *f"--count {count} --seed 7 --jobs 1".split()]
    if arguments.command == "run" and not any(" " in label for label in arguments.eval):
        return [*words, *["--"] * ("--" not in words), "--quick"]
    if arguments.command == "latency" and not arguments.suites:
        words = [*words, "--match", "mlp"]
    return [*words, *SHORTER.get(arguments.command, "").split()]


def stop_servers(folder):
    for file in folder.glob("*.pid"):
        with suppress(psutil.NoSuchProcess):
            (server := psutil.Process(int(file.stem))).terminate()
            while server.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.05)
        file.unlink()


def serve(words):
    """As if in another terminal. If its port is taken, the reader has closed the earlier ones."""
    for _ in range(2):
        with Path("server.log").open("w") as log:
            server = subprocess.Popen([REAL, *words], stdout=subprocess.PIPE, stderr=log)
        if server.stdout.readline():
            return Path(f"{server.pid}.pid").touch()
        stop_servers(Path())
    sys.exit(Path("server.log").read_text())


if __name__ == "__main__":
    words = sys.argv[1:]
    if words[0] in ("serve", "dashboard"):
        serve(words)
    else:
        status = subprocess.run([REAL, *shortened(words)]).returncode
        found_a_fault = status == 1 and words[0] != "run"
        sys.exit(0 if found_a_fault else status)
