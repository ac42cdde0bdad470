"""What is measured of a result, and which of it is compared."""

from collections import defaultdict
from collections.abc import Collection

from diffbench.history.statistics.summary import summarize
from diffbench.sdk.metric_names import MAIN_TIMINGS, PEAK_MEMORY
from diffbench.v1.intermediary_pb2 import ListResultsResponse
from diffbench.v1.tool_pb2 import VERDICT_OK, VERDICT_UNDECIDED

# The intermediary's own measure of the call, for a tool that gives none.
_ROUND = "round"
# Others, such as `import`, `prepare` and `warmup`, depend on caches and on what ran before.
_ALSO_COMPARED = ("compile", PEAK_MEMORY)


def summaries(result: ListResultsResponse) -> dict[str, tuple[int, float, float, float]]:
    """Of a result that is right, or that did its work and could not be validated."""
    samples: defaultdict[str, list[int]] = defaultdict(list)
    for timing in result.timings:
        samples[timing.name] += timing.nanoseconds[:]
    # A failure that may be the model's own fault is undecided too, and its time means nothing.
    has_worked = result.verdict == VERDICT_UNDECIDED and any(map(samples.get, MAIN_TIMINGS))
    if result.verdict != VERDICT_OK and not has_worked:
        return {}
    if not any(samples.values()):
        samples[_ROUND] = [result.nanoseconds]
    samples[PEAK_MEMORY] = [result.peak_memory_bytes]
    return {name: summarize(values)[:4] for name, values in samples.items() if any(values)}


def main_timing(metrics: Collection[str]) -> str:
    """The one that stands for a series, or nothing if there is no timing."""
    timings = (name for name in (*MAIN_TIMINGS, *metrics) if name != PEAK_MEMORY)
    return next((name for name in timings if name in metrics), "")


def compared(metrics: Collection[str]) -> list[str]:
    chosen = dict.fromkeys([main_timing(metrics), *_ALSO_COMPARED])
    return [name for name in chosen if name in metrics]
