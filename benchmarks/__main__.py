"""Runs each benchmark that needs nothing but the install, one after the other.

Those beside a peer need its checkout, and are run by hand: overhead, kernels and gendice.
"""

import argparse
import subprocess
import sys
import tempfile

# {} is a new folder.
RUNS = (
    "floors",
    "interfaces",
    "speed --seed 7",
    "campaign {} --seed 20270103",
    "gradients planted",
    "gradients accusations --out {}",
    "overhead",
    "cluster",
    "load",
    "load --weights 2.25",
    "store",
    "validity",
    "sensitivity",
    "generators",
    "alarms",
    "releases",
)


def main() -> None:
    names = sorted({run.split()[0] for run in RUNS})
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=names, help="repeats")
    chosen, failed = parser.parse_args().only or names, []
    for name, *flags in map(str.split, RUNS):
        if name in chosen:
            print(f"\n## {name}", *flags, flush=True)
            with tempfile.TemporaryDirectory() as folder:
                words = [flag.format(f"{folder}/out") for flag in flags]
                if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *words]).returncode:
                    failed.append(name)
    sys.exit(f"These failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
