"""What is kept of a round."""

import numpy as np

from diffbench.v1.eval_pb2 import Reply, Round
from diffbench.v1.intermediary_pb2 import ListResultsResponse, RoundRecord
from diffbench.v1.result_pb2 import Analysis

# A fast kernel repeats a hundred thousand times a second. This many keep the quartiles in place.
_QUANTILES = 1001


def record_of(round_: Round, reply: Reply, module: str) -> RoundRecord:
    """With every timing, and without the input and the output."""
    response = reply.define if reply.HasField("define") else reply.evaluate
    return RoundRecord(
        id=round_.id,
        tool=round_.tool,
        module=module,
        function=round_.evaluate.function,
        description=round_.description,
        nanoseconds=reply.nanoseconds,
        timings=response.timings,
        peak_memory_bytes=reply.evaluate.peak_memory_bytes,
        failure=response.failure if response.HasField("failure") else None,
    )


def compact(record: RoundRecord) -> RoundRecord:
    if all(len(timing.nanoseconds) <= _QUANTILES for timing in record.timings):
        return record
    copy = RoundRecord()
    copy.CopyFrom(record)
    for timing in copy.timings:
        if (count := len(timing.nanoseconds)) > _QUANTILES:
            ranks = np.linspace(0, count - 1, _QUANTILES).round().astype(int)
            timing.nanoseconds[:] = np.sort(timing.nanoseconds)[ranks].tolist()
            timing.count = count
    return copy


def whole(record: RoundRecord, round_: Round, reply: Reply) -> RoundRecord:
    copy = RoundRecord(input=round_.evaluate.input, output=reply.evaluate.output)
    copy.MergeFrom(record)
    return copy


def result_of(analysis: Analysis, record: RoundRecord) -> ListResultsResponse:
    return ListResultsResponse(
        benchmark=analysis.benchmark,
        tool=record.tool,
        verdict=analysis.verdict,
        message=analysis.message,
        nanoseconds=record.nanoseconds,
        timings=record.timings,
        peak_memory_bytes=record.peak_memory_bytes,
    )
