"""The rules on Define, Evaluate and Release, which hold for every tool."""

from contextlib import suppress

import numpy as np

from diffbench.intermediary.vetting import samples
from diffbench.intermediary.vetting.probe import (
    Broken,
    Code,
    Failed,
    Probe,
    Skipped,
    Status,
    quoted,
    refusal,
    require,
)
from diffbench.intermediary.vetting.samples import HELLO, LSE, ONNX, Sample
from diffbench.sdk import values
from diffbench.sdk.metric_names import MAIN_TIMINGS
from diffbench.v1 import tool_pb2 as pb

_NO_MODULE = pb.Module(name="no_such_module")
_NO_HANDLE = "no-such-handle"
# Four times gRPC's usual limit, and above lse's largest default input.
_LARGE_BYTES = 16 << 20
_RUNS, _SECONDS = 5, 0.05
# Work that would take the long time is given the short one. The gap is for a busy machine.
_SHORT_SECONDS, _LONG_SECONDS = 0.25, 5.0
# Slow enough that repeating it for seconds leaves few samples.
_SLOW_LSE = samples.lse(np.linspace(0, 1, 20_000))
# The two ends may be on different machines, whose clocks run at slightly different rates.
_CLOCK_SLACK = 1.01
_FAILURES = (pb.VERDICT_UNSUPPORTED, pb.VERDICT_ERROR, pb.VERDICT_CRASH, pb.VERDICT_TIMEOUT)


def module(sample: Sample, probe: Probe) -> None:
    """No tool need have a module. One that has it must get it right."""
    if sample is ONNX:
        probe.needs(pb.CAPABILITY_ONNX)
    try:
        handle = probe.define(sample.module)
    except Failed as error:
        if sample is ONNX and not error.is_refusal:
            raise
        raise Skipped(str(error)) from None
    except Status as error:
        # The wrong way to lack a module is for `unknown_module` to report.
        if sample is ONNX or error.code != _status_of_an_unknown_module(probe):
            raise
        raise Skipped(str(error)) from None
    try:
        probe.verify(sample, handle)
    except Failed as error:
        raise Skipped(str(error)) if error.is_refusal else error from None
    probe.working.append(sample)


def _status_of_an_unknown_module(probe: Probe) -> Code | None:
    try:
        with suppress(Failed):
            probe.define(_NO_MODULE)
    except Status as error:
        return error.code
    return None


def unknown_module(probe: Probe) -> None:
    with refusal("a module that does not exist", Failed):
        probe.define(_NO_MODULE)


def unknown_function(probe: Probe) -> None:
    sample = probe.sample()
    handle = probe.define(sample.module)
    with refusal("a function that does not exist", Failed):
        probe.evaluate(handle, "no_such_function", sample.argument)


def unknown_handle(probe: Probe) -> None:
    with refusal("a handle that it never gave", Code.NOT_FOUND):
        probe.evaluate(_NO_HANDLE, HELLO.function, HELLO.argument)


def handles(probe: Probe) -> None:
    sample = probe.sample()
    first, second = probe.define(sample.module), probe.define(sample.module)
    require(first != second, f"two Defines gave the same handle, {quoted(first)}")
    probe.release(first)
    probe.verify(sample, second)
    with refusal("a released handle", Code.NOT_FOUND):
        probe.evaluate(first, sample.function, sample.argument)


def release_twice(probe: Probe) -> None:
    handle = probe.define(probe.working[0].module) if probe.working else _NO_HANDLE
    for released in (handle, handle, _NO_HANDLE):
        probe.release(released)


def tensors(probe: Probe) -> None:
    probe.sample(ONNX)
    has_run = False
    for sample in samples.echoes():
        # Whether a compiler fails on a valid model is for the evals to judge.
        with suppress(Failed):
            probe.verify(sample)
            has_run = True
    if not has_run:
        raise Skipped("it runs no model that is one Identity node")


def bad_input(probe: Probe) -> None:
    probe.sample()
    for sample in probe.working:
        inputs = {"text as its input": values.encode("text")}
        if sample is not HELLO:
            inputs["a tensor with too few bytes"] = cut = values.encode(sample.argument)
            tensor = cut.struct_value.fields["x" if sample is LSE else "a"].tensor_value
            tensor.data = tensor.data[: len(tensor.data) // 3]
        for what, argument in inputs.items():
            handle = probe.define(sample.module)
            with refusal(f"{what} ({sample.name})", Failed, Code.INVALID_ARGUMENT):
                probe.evaluate(handle, sample.function, argument)


def large_message(probe: Probe) -> None:
    try:
        with suppress(Failed):
            probe.evaluate(_NO_HANDLE, "run", np.zeros(_LARGE_BYTES, np.uint8))
    except Status as error:
        # tonic says OUT_OF_RANGE. Any other status comes from a tool that has read the message.
        if error.code in (Code.RESOURCE_EXHAUSTED, Code.OUT_OF_RANGE):
            raise Broken(f"for a message of {_LARGE_BYTES >> 20} MiB, {error}") from None


def _repeat(probe: Probe, sample: Sample, runs: int, seconds: float, limit: float) -> list[int]:
    """The samples of the main timing. An autodiff module is asked in its input."""
    handle = probe.define(sample.module)
    wanted = pb.Repetitions(min_runs=runs, min_seconds=seconds) if sample is ONNX else None
    if sample is LSE:
        sample = _SLOW_LSE.with_fields(min_runs=runs, min_seconds=seconds)
    response = probe.evaluate(
        handle, sample.function, sample.argument, repetitions=wanted, timeout_seconds=limit
    )
    return [n for each in response.timings if each.name in MAIN_TIMINGS for n in each.nanoseconds]


def repetitions(probe: Probe) -> None:
    sample = probe.sample(LSE, ONNX)
    for runs, seconds in ((_RUNS, 0.0), (2, _SECONDS)):
        found = _repeat(probe, sample, runs, seconds, probe.seconds)
        if sample is ONNX and len(found) <= 1:
            raise Skipped("it evaluates once, as it may")
        require(len(found) >= runs, f"min_runs was {runs}, and the samples number {len(found)}")
        total = sum(found) / 1e9
        too_few = f"min_seconds was {seconds:g}, and the samples add up to {total:.3g} s"
        require(total * _CLOCK_SLACK >= seconds, too_few)


def deadline(probe: Probe) -> None:
    try:
        probe.verify(probe.sample(), timeout_seconds=0)
    except Failed as error:
        raise Broken(f"with timeout_seconds 0, {error}") from None
    short = min(_SHORT_SECONDS, probe.seconds / 2)
    for sample in probe.working:
        if sample is not HELLO:
            with suppress(Failed):
                _repeat(probe, sample, 1, _LONG_SECONDS, short)
            taken = probe.exchanges[-1].nanoseconds / 1e9
            require(taken < _LONG_SECONDS, f"given {short:g} s, it took {taken:.1f} s")


def timings(probe: Probe) -> None:
    found = [(each, timing) for each in probe.exchanges for timing in each.response.timings]
    if not found:
        raise Skipped("it reports none")
    for exchange, timing in found:
        which = f"the timing {quoted(timing.name)} of {exchange.what}"
        require(timing.name, f"{exchange.what} has a timing with no name")
        require(min(timing.nanoseconds, default=0) >= 0, f"{which} has a negative sample")
        require(not timing.count, f"{which} sets count, which is the intermediary's")
        total, limit = sum(timing.nanoseconds), exchange.nanoseconds
        too_long = f"{which} adds up to {total:,} ns, and the whole call took {limit:,}"
        require(total <= limit * _CLOCK_SLACK, too_long)


def verdicts(probe: Probe) -> None:
    failed = [each for each in probe.exchanges if each.response.HasField("failure")]
    if not failed:
        raise Skipped("it sent no Failure")
    for exchange in failed:
        verdict = exchange.response.failure.verdict
        name = pb.Verdict.Name(verdict) if verdict in pb.Verdict.values() else verdict
        require(verdict in _FAILURES, f"{exchange.what} failed with the verdict {name}")


def survival(probe: Probe) -> None:
    probe.describe()
    for sample in probe.working:
        probe.verify(sample)
