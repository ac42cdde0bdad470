"""Does `fuzz --gradients` accuse only the guilty, and how soon?

accusations  A campaign on eager JAX and PyTorch. Whether a finding is a false alarm takes reading,
             so each is saved and listed. JAX's kernels are screened, unless `--kernels stock`.
planted      Default campaigns on the test tool `misderived`, each until its three rules are caught.
"""

import argparse
import json
import os
import runpy
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.campaign import reproduces
from benchmarks.command import COMMAND

from diffbench.cli.folders import RECORD_FILE, read_record
from diffbench.cli.output import say_table

FUZZ = [COMMAND, "fuzz", "--gradients"]
RULES = {"Cos": "sign", "Max": "missing sum", "Tanh": "1% factor"}
PATIENCE_SECONDS = 300


def accusations(out: Path, count: int, seed: int, jobs: int, kernels: str) -> None:
    out.mkdir(parents=True)
    command = [
        *FUZZ,
        "--tool",
        f"jax:mode=eager,kernels={kernels}",
        "--tool",
        "pytorch:mode=eager",
        "--json",
    ]
    command += ["--count", count, "--seed", seed, "--jobs", jobs]
    command += ["--out", out, "--db", out / "store.db"]
    output = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE).stdout
    (out / "totals.json").write_bytes(output)
    totals = json.loads(output)
    print(f"{totals['models']} models, {totals['operators']} operators, {totals['seconds']:.0f} s")
    print(f"gradient elements: {totals['decided']:.1%} decided, {totals['nonzero']:.1%} not zero")
    print(f"operators compared: {totals['tools']}; unconfirmed failures: {totals['unconfirmed']}")
    print(f"JAX's time on stock kernels: {totals['stock_share']:.1%}")
    columns = ["id", "tool", "nodes", "count", "title"]
    rows = ([*map(finding.get, columns), reproduces(finding)] for finding in totals["findings"])
    say_table([*columns, "reproduces"], rows)


def planted(seed: int, jobs: int) -> list[str]:
    """Seconds from the start of the command to each rule's saved finding, and its size."""
    install = runpy.run_path(str(Path(__file__).parents[1] / "tests/planted/__init__.py"))[
        "install"
    ]
    caught: dict[str, str] = {}
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | install(Path(folder, "site"))
        command = [*FUZZ, "--tool", "misderived", "--seed", seed, "--jobs", jobs]
        command += ["--seconds", PATIENCE_SECONDS, "--db", "store.db"]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        start = time.monotonic()
        with subprocess.Popen(list(map(str, command)), cwd=folder, env=environment, **quiet) as run:
            while run.poll() is None and len(caught) < len(RULES):
                time.sleep(0.2)
                for path in Path(folder).glob(f"findings/[!.]*/{RECORD_FILE}"):
                    record, seconds = read_record(path.parent), time.monotonic() - start
                    for op in RULES.keys() & record.operators if record.stage == "gradient" else ():
                        caught.setdefault(op, f"{seconds:.0f} s, nodes: {record.nodes}")
            run.terminate()
    return [caught.get(op, "missed") for op in RULES]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("measure", choices=("accusations", "planted"))
    parser.add_argument("--out", type=Path, default=Path("accusations"), help="a new folder")
    parser.add_argument("--count", type=int, default=2000, help="models, for accusations")
    parser.add_argument("--kernels", choices=("auto", "stock"), default="auto")
    parser.add_argument("--campaigns", type=int, default=5, help="for planted")
    parser.add_argument("--seed", type=int, default=1000, help="tuning used seeds below 100")
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    if arguments.measure == "accusations":
        accusations(
            arguments.out, arguments.count, arguments.seed, arguments.jobs, arguments.kernels
        )
    else:
        seeds = range(arguments.seed, arguments.seed + arguments.campaigns)
        say_table(["seed", *RULES.values()], ([s, *planted(s, arguments.jobs)] for s in seeds))


if __name__ == "__main__":
    main()
