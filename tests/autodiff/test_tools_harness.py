"""The shared harness, on a clock that only the kernels move, and what no output shows."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.sparse import csr_array

from diffbench.sdk.tool import Call, ToolFailure
from diffbench.sdk.verdicts import Verdict
from diffbench.tools.autodiff import harness
from diffbench.tools.autodiff.formulas import ba
from diffbench.tools.jax.tool import Jax
from diffbench.tools.manual.tool import Manual

SECOND = 10**9


def program(kernel):
    return harness.Harness(Manual().start(), "lse", {"f": kernel}, threads=1)


@pytest.fixture
def taking(monkeypatch):
    """Makes a program whose calls take these many seconds."""
    now = [0]
    monkeypatch.setattr("diffbench.sdk.tool.perf_counter_ns", lambda: now[0])
    monkeypatch.setattr("diffbench.sdk.tool.monotonic", lambda: now[0] / SECOND)
    monkeypatch.setattr(harness, "monotonic", lambda: now[0] / SECOND)

    def make(*seconds):
        durations = iter(seconds)

        def kernel(xp, x):
            now[0] += int(next(durations) * SECOND)
            return x

        return program(kernel)

    return make


def test_a_quick_first_call_is_a_warm_up_and_counts_towards_nothing(taking):
    call = Call(60, started=0)
    taking(0.5, 0.25, 0.25).evaluate("f", {"x": [1.0], "min_runs": 1, "min_seconds": 0.5}, call)
    assert (call.timings["warmup"], call.timings["evaluate"]) == ([SECOND / 2], [SECOND / 4] * 2)


def test_a_slow_kernel_is_not_run_twice(taking):
    call = Call(60, started=0)
    taking(5).evaluate("f", {"x": [1.0], "min_runs": 1, "min_seconds": 1}, call)
    assert call.timings["evaluate"] == [5 * SECOND] and "warmup" not in call.timings


def test_no_repetition_starts_after_the_deadline(taking):
    with pytest.raises(ToolFailure, match="10 s were enough for only 3 repetitions") as caught:
        taking(4, 4, 4).evaluate("f", {"x": [1.0], "min_runs": 4}, Call(10, started=0))
    assert caught.value.failure.verdict == Verdict.TIMEOUT.wire


def test_evaluations_never_overlap():
    entered, leave = threading.Event(), threading.Event()

    def blocked(xp, x):
        entered.set()
        leave.wait(60)
        return x

    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(program(blocked).evaluate, "f", {"x": [1.0]}, Call(60))
        entered.wait(60)
        try:
            with pytest.raises(ToolFailure, match="earlier evaluation is still running"):
                program(lambda xp, x: x).evaluate("f", {"x": [1.0]}, Call(0.05))
        finally:
            leave.set()
        assert first.result().tolist() == [1.0]


@pytest.mark.parametrize("tool", [Jax, Manual])
def test_the_whole_sparse_jacobian_is_right(tool):
    """The eval sees only 31 entries, of observations that are all alike. These span two blocks."""
    n, m, p = 5, 7, 9001
    random = np.random.default_rng(0)
    unknowns = random.uniform(0.1, 0.5, 11 * n + 3 * m + p)
    unknowns[11 * n + 2 : 11 * n + 3 * m : 3] += 3
    direction, features = random.normal(size=len(unknowns)), random.normal(size=(p, 2))

    def scene(x):
        cameras, points, weights = np.split(x, [11 * n, 11 * n + 3 * m])
        pairs = (np.arange(p, dtype=np.int32) % count for count in (n, m))
        return [cameras.reshape(n, 11).T, points.reshape(m, 3).T, *pairs, weights, features]

    def residuals(x):
        return np.concatenate(ba.objective(Manual().start().xp, *scene(x)), axis=None)

    runtime = tool().start()
    arrays = [runtime.put(array) for array in scene(unknowns)]
    rows, cols, vals = runtime.build(runtime.derivatives["ba"]["jacobian"], arrays, {})(*arrays)
    matrix = csr_array((vals, cols, rows), shape=(3 * p, len(unknowns)))
    change = residuals(unknowns + 1e-6 * direction) - residuals(unknowns - 1e-6 * direction)
    assert matrix.nnz == 31 * p
    np.testing.assert_allclose(matrix @ direction, change / 2e-6, atol=1e-7)


@pytest.mark.parametrize("module", ["particle", "saddle"])
def test_the_letters_choose_the_outer_and_the_inner_mode(module, monkeypatch):
    import jax

    runtime = Jax().start()
    differentiate, enclosing, seen = runtime.xp.value_and_gradient, [], set()

    def spy(mode, function, x):
        enclosing.append(mode)
        seen.add("".join(enclosing))
        try:
            return differentiate(mode, function, x)
        finally:
            enclosing.pop()

    monkeypatch.setattr(runtime.xp, "value_and_gradient", spy)
    start = np.ones(2 if module == "saddle" else ())
    jax.eval_shape(lambda x: runtime.derivatives[module]["fr"](runtime.xp, x), start)
    assert seen == {"f", "fr"}
