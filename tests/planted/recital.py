"""A program that speaks GradBench's JSON from a list, and writes down what it hears.

usage: recital.py SCRIPT HEARD
Each line of SCRIPT is `<` (read a line), `> TEXT` (write one), `exit N`, `kill` or `hang`.
After the last, it reads to the end of its input.
"""

import os
import signal
import sys
import time
from pathlib import Path

script, heard = map(Path, sys.argv[1:3])
heard.with_suffix(".pid").write_text(str(os.getpid()))
with heard.open("w", buffering=1) as notes:
    for step in script.read_text().splitlines():
        verb, _, rest = step.partition(" ")
        if verb == "<":
            notes.write(sys.stdin.readline() or sys.exit())
        elif verb == ">":
            os.write(1, f"{rest}\n".encode())
        elif verb == "exit":
            sys.exit(int(rest))
        elif verb == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        elif verb == "hang":
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            time.sleep(600)
    notes.writelines(sys.stdin)
