"""Our JAX and PyTorch kernels beside GradBench's own, on the same inputs and the same core.

Both sides are warm, awaited and on one thread, and take turns. GradBench's get their inputs
already converted and on the device, as ours do. "Ratio" is their median over ours, and "Gap" the
largest difference between the outputs over the largest entry.

Use a Linux machine that is otherwise idle.
"""

import argparse
import importlib
import os
import pickle
import re
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np

# The smallest and largest default sizes, as far as GradBench's tool can finish them in a minute.
SIZES = {
    "hello": [{}],
    "gmm": [{"d": [2], "k": [5]}, {"d": [20], "k": [25]}, {"d": [64], "k": [100]}],
    "kmeans": [{"k": [10], "n": [1000], "d": [8]}, {"k": [1000], "n": [10_000], "d": [16]}],
    "lse": [{"n": [2500]}, {"n": [80_000]}, {"n": [1_280_000]}],
    "llsq": [{"n": [16]}, {"n": [16_392]}],
    "ode": [{"n": [1000], "s": [1]}, {"n": [10_000], "s": [10]}, {"n": [100_000], "s": [100]}],
    "lstm": [{"l": [2], "c": [1024]}, {"l": [4], "c": [4096]}],
    "ht": [{"min": 1, "max": 1}, {"min": 10, "max": 10}],
    "ba": [{"min": 1, "max": 1}],
}
MODULES = {
    "jax": ["hello", "gmm", "kmeans", "lse", "llsq", "ode"],
    "pytorch": ["hello", "gmm", "kmeans", "lse", "lstm", "ht", "ba"],
}
# GradBench's JAX tool leaves these two in float32. Its ode also runs in float64, like ours.
PRECISIONS = {("jax", "hello"): ["float32"], ("jax", "ode"): ["float32", "float64"]}
# Its Jacobian would take many minutes on these.
VALUE_ONLY = [("ht", {"min": 10, "max": 10})]
TURNS = 7
# hello cannot ask for repetitions, so each of its samples has a round of its own, on both sides.
HELLO_ROUNDS = 200
TURN_SECONDS = 0.04
# A side takes no more turns once it has spent this long on a function.
SIDE_SECONDS = 3


def leaves(value, convert):
    if isinstance(value, dict):
        return {key: leaves(item, convert) for key, item in value.items()}
    return convert(value) if isinstance(value, np.ndarray) else value


def serve_upstream(tool: str) -> None:
    """Runs in GradBench's Python, and answers each pickled request with samples and an output."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    wrap = importlib.import_module("gradbench.wrap")

    # Its timer does not wait for JAX, so keep the parts that it would have called.
    def keep_parts(*, pre, post):
        def decorate(function):
            wrapped = wrap.Wrapped(function, None)
            wrapped.parts = pre, function, post
            return wrapped

        return decorate

    wrap.function = wrap.multiple_runs = keep_parts
    if tool == "jax":
        import jax
    else:
        importlib.import_module("torch").set_num_threads(1)

    while sys.stdin.buffer.peek(1):
        request = pickle.load(sys.stdin.buffer)
        if request:
            module, name, argument, float64 = request
            functions = importlib.import_module(f"gradbench.tools.{tool}.{module}")
            pre, function, post = getattr(functions, name).parts
            if tool == "jax":
                jax.config.update("jax_enable_x64", float64)
            prepared = pre(argument)
            if tool == "jax":
                prepared = jax.tree.map(lambda x: leaves(x, jax.device_put), prepared)
        samples, total = [], 0
        while total < TURN_SECONDS * 1e9 and (module != "hello" or len(samples) < HELLO_ROUNDS):
            if module == "hello":
                prepared = pre(argument)
            start = time.perf_counter_ns()
            result = function(prepared)
            if tool == "jax":
                jax.block_until_ready(result)
            samples.append(time.perf_counter_ns() - start)
            total += samples[-1]
            if request:
                break
            del result
        pickle.dump((samples, post(result) if request else None), answers)
        answers.flush()


@contextmanager
def upstream(checkout: Path, python: str, tool: str):
    path = [str(checkout.resolve() / "python" / "gradbench"), os.environ.get("PYTHONPATH", "")]
    with subprocess.Popen(
        [python, "-P", "-Wignore", __file__, "--serve", tool],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, path))},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as process:

        def ask(*request):
            """With a request, makes a function's first call. With none, takes a turn at it."""
            pickle.dump(request, process.stdin)
            process.stdin.flush()
            if not process.stdout.peek(1):
                sys.exit(f"GradBench's {tool} tool ended; are its dependencies installed?")
            return pickle.load(process.stdout)

        yield ask


def workloads(module: str):
    """Each function with its description and input."""
    from diffbench.sdk import plugins

    if module == "hello":
        yield from ((function, "", 3.0) for function in ("square", "double"))
        return
    kind = plugins.find("eval", module).load()
    for options in SIZES[module]:
        functions = list(kind.functions)[: 1 if (module, options) in VALUE_ONLY else None]
        description, arguments = next(iter(kind(options).workloads.items()))
        argument = {**kind.generate(**arguments), "min_runs": 1, "min_seconds": TURN_SECONDS}
        yield from ((function, description, argument) for function in functions)


def numbers(output):
    if isinstance(output, dict):
        return np.concatenate([numbers(output[key]) for key in sorted(output)])
    return np.ravel(output)


def compare(tool, ask, module, function, argument, float64) -> tuple[float, float, float]:
    """Both medians in milliseconds, and how far the outputs differ, relative to the largest."""
    from diffbench.sdk.tool import LONGEST_WARMUP_NS, Call, Module

    program = tool.define(Module(module, None, {}, False, 0), Call(600))
    first, expected = ask(module, function, leaves(argument, np.ndarray.tolist), float64)
    # Eager PyTorch is as warm as it gets in a long first call. JAX's first call compiles.
    theirs = first if tool.name == "pytorch" and first[0] > LONGEST_WARMUP_NS else []
    ours = []
    for _ in range(TURNS):
        for _ in range(HELLO_ROUNDS if module == "hello" else sum(ours) < SIDE_SECONDS * 1e9):
            call = Call(600)
            output = program.evaluate(function, argument, call)
            ours += call.timings["evaluate"]
        if sum(theirs) < SIDE_SECONDS * 1e9:
            theirs += ask()[0]
    output, expected = numbers(output), numbers(expected)
    gap = np.abs(output - expected).max() / (np.abs(expected).max() or 1)
    return statistics.median(ours) / 1e6, statistics.median(theirs) / 1e6, gap


def print_rows(name: str, arguments: argparse.Namespace) -> None:
    from diffbench.sdk import plugins

    cases = [
        (module, function, description, argument, precision)
        for module in MODULES[name]
        for function, description, argument in workloads(module)
        for precision in PRECISIONS.get((name, module), ["float64"])
        if re.search(arguments.filter, f"{name} {module} {function} {description}")
    ]
    if not cases:
        return
    tool = plugins.find("tool", name).load().open({})
    with upstream(arguments.checkout, arguments.python, name) as ask:
        for module, function, description, argument, precision in cases:
            ours, theirs, gap = compare(
                tool, ask, module, function, argument, precision == "float64"
            )
            figures = f"{ours:.4g}", f"{theirs:.5g}", f"{theirs / ours:.2f}", f"{gap:.0e}"
            print_row(name, f"{module} {function}", description, precision, *figures)


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="a checkout of GradBench")
    parser.add_argument("--python", default=sys.executable, help="one with its dependencies")
    parser.add_argument("--filter", default="", help='a regex on "tool module function workload"')
    arguments = parser.parse_args()
    if not (arguments.checkout / "python" / "gradbench").is_dir():
        parser.error(f"{arguments.checkout} has no python/gradbench")
    # GradBench's process inherits this, which is also how its own JAX tool keeps to one thread.
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    print_row("Tool", "Function", "Workload", "Theirs in", "Ours, ms", "Theirs, ms", "Ratio", "Gap")
    print_row(*["---"] * 4, *["---:"] * 4)
    # A service evaluates off the main thread, where the allocator behaves differently.
    with ThreadPoolExecutor(1) as pool:
        for name in MODULES:
            pool.submit(print_rows, name, arguments).result()


if __name__ == "__main__":
    if sys.argv[1:2] == ["--serve"]:
        serve_upstream(sys.argv[2])
    else:
        main()
