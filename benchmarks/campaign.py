"""A default campaign: what it finds, how much it compares, and how its memory moves.

Afterwards each finding's repro.py is copied to an empty folder, and run there.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
from benchmarks.command import COMMAND
from benchmarks.memory import resident_mib

SAMPLE_SECONDS = 5
PERIODS = 6


def reproduces(finding: dict[str, str]) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        script = shutil.copy(Path(finding["path"], "repro.py"), folder)
        done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    return done.returncode == 1 and done.stdout.splitlines()[-1].startswith("REPRODUCED")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a new folder for the findings and the totals")
    parser.add_argument("--seconds", default="600")
    parser.add_argument("--seed", default="0")
    arguments = parser.parse_args()
    out = arguments.out
    out.mkdir(parents=True)
    command = [COMMAND, "fuzz", "--json", "--out", out]
    command += ["--seconds", arguments.seconds, "--seed", arguments.seed, "--db", out / "store.db"]
    samples = []
    with (out / "totals.json").open("w") as file, psutil.Popen(command, stdout=file) as campaign:
        while campaign.poll() is None:
            samples.append(resident_mib(campaign))
            time.sleep(SAMPLE_SECONDS)
    totals = json.loads((out / "totals.json").read_text())
    findings, models = totals["findings"], totals["models"]
    print(f"{models} models, {totals['operators']} operators, {totals['seconds']:.0f} s")
    whole, cut = totals["models_compared"] / models, totals["models_cut"] / models
    print(f"models compared: {whole:.1%} whole, {cut:.1%} more after a cut")
    print(f"operators compared: {totals['operators_compared'] / totals['operators']:.1%}")
    print(f"elements decided: {totals['decided']:.1%}; stock share: {totals['stock_share']:.1%}")
    step = max(len(samples) // PERIODS, 1)
    medians = [statistics.median(samples[i : i + step]) for i in range(0, len(samples), step)]
    print("median MiB in each period:", *map(round, medians[:PERIODS]))
    print("findings:", dict(Counter(finding["tool"] for finding in findings)))
    print("cured by a pass:", dict(Counter(f["tool"] for f in findings if f["curing_passes"])))
    print("median nodes:", statistics.median(finding["nodes"] for finding in findings))
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(reproduces, findings))
    failed = [finding["id"] for finding, ok in zip(findings, results, strict=True) if not ok]
    print(f"{sum(results)} of {len(results)} reproducers reproduce", *failed)


if __name__ == "__main__":
    main()
