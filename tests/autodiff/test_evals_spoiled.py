"""Every workload of every eval accuses every spoiled output, and no output that is merely rounded.

hello, whose inputs depend on its outputs, is spoiled in test_evals_driver.py.
"""

import itertools
import math

import numpy as np
import pytest

from diffbench.evals.autodiff.validation import Field, judge
from diffbench.sdk import plugins


def outputs(expected, change=lambda values: values):
    if isinstance(expected, Field):
        return change(expected.values)
    return {key: outputs(part, change) for key, part in expected.items()}


def off_by_one_percent(values, index):
    spoiled = values.astype(float)
    spoiled.flat[index] *= 1.01
    return spoiled


def spoiled_arrays(values):
    yield "zeros", np.zeros_like(values)
    yield "NaN", np.broadcast_to(np.nan, values.shape)
    yield "infinity", np.broadcast_to(np.inf, values.shape)
    yield "wrapped", values[None]
    yield "null", None
    yield "text", "0"
    sizes = np.abs(values).ravel()
    large = np.flatnonzero(sizes >= sizes.max() / 5)
    yield "the largest off by 1%", off_by_one_percent(values, sizes.argmax())
    yield "a large one off by 1%", off_by_one_percent(values, large[sizes[large].argmin()])
    if values.ndim:
        yield "short", values[:-1]
        yield "reversed", values[::-1]
    if values.ndim == 2:
        yield "transposed", values.T
        yield "in column order", values.T.reshape(values.shape)
        yield "flat", values.ravel()
    if values.ndim == 1:
        # Flat matrices: det's is square, ht's has three columns and lstm's fourteen.
        for width in {math.isqrt(values.size), 2, 3, 14}:
            if values.size % width == 0:
                yield f"transposed from {width} columns", values.reshape(-1, width).T.ravel()


def spoiled(right):
    if not isinstance(right, dict):
        for how, wrong in spoiled_arrays(right):
            if not np.array_equal(wrong, right):
                yield how, wrong
        return
    yield "an extra key", right | {"extra": 0}
    yield "a list", list(right.values())
    for first, second in itertools.combinations(right, 2):
        yield f"{first} for {second}", right | {first: right[second], second: right[first]}
    for key, part in right.items():
        yield f"no {key}", {other: right[other] for other in right if other != key}
        for how, wrong in spoiled(part):
            yield f"{key} {how}", right | {key: wrong}


def rounded(values):
    return (values * (1 + 1e-4)).astype(np.float32) if values.dtype.kind == "f" else values


@pytest.mark.parametrize("quick", [True, False], ids=["quick", "default"])
@pytest.mark.parametrize("name", sorted(set(plugins.autodiff_evals()) - {"hello"}))
def test_spoiled_outputs_are_accused(name, quick):
    kind = plugins.find("eval", name).load()
    caught_zeros = set()
    for description, arguments in kind({"quick": quick}).workloads.items():
        references = kind.reference(kind.generate(**arguments))
        for function, expected in zip(kind.functions, references, strict=True):
            assert judge(outputs(expected, rounded), expected) == ("ok", "")
            for how, wrong in spoiled(outputs(expected)):
                assert judge(wrong, expected)[0].accuses, (description, function, how)
                if how.endswith("zeros"):
                    caught_zeros.add(function)
    assert caught_zeros == set(kind.functions)


@pytest.mark.parametrize(("name", "key"), [("particle", "w"), ("saddle", "start")])
def test_a_quick_descent_goes_far_enough_to_be_told_from_none(name, key):
    kind = plugins.find("eval", name).load()
    argument = kind.generate(**next(iter(kind({"quick": True}).workloads.values())))
    expected = kind.reference(argument)[0]
    assert judge(np.resize(argument[key], expected.values.shape), expected)[0] == "wrong-result"
