"""Whatever the bridge writes it reads back, and whatever it reads it takes or calls garbled."""

import io
import json
from contextlib import suppress
from io import StringIO

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from bridge.test_json_text import documents
from diffbench.intermediary.bridge import reading, writing
from diffbench.intermediary.bridge.json_text import Garbled, dump, parse, with_arrays
from diffbench.intermediary.bridge.old_logs import read_log
from diffbench.intermediary.bridge.transcripts import CurrentTranscript, OriginalTranscript
from diffbench.sdk import values
from diffbench.sdk.verdicts import Verdict, outcome_name
from diffbench.v1.intermediary_pb2 import Event, RoundRecord, RunFinished
from diffbench.v1.result_pb2 import OUTCOME_SUCCESS, Analysis
from diffbench.v1.tool_pb2 import Failure, Timing

WORDS = st.text(min_size=1, max_size=5)
# Durations are read as doubles, which are exact up to 104 days.
SAMPLES = st.dictionaries(
    WORDS, st.lists(st.integers(0, 2**53), min_size=1, max_size=3), max_size=2
)
FEW = settings(max_examples=40)
DIALECTS = pytest.mark.parametrize("is_original", [False, True], ids=["current", "original"])


def carried(samples, is_original):
    medians = {name: [sorted(each)[(len(each) - 1) // 2]] for name, each in samples.items()}
    return medians if is_original else samples


@DIALECTS
@FEW
@given(WORDS, documents, SAMPLES, st.none() | WORDS, st.sampled_from(Verdict))
def test_a_round_survives(is_original, name, value, samples, error, verdict):
    script, argument = writing.Script(is_original), with_arrays(value)
    asked = reading.read_message(parse(dump(script.evaluate(7, "m", name, argument, name))))
    assert (asked.function, asked.input, asked.is_original) == (name, value, is_original)
    assert asked.description == (None if is_original else name)

    failure = error and Failure(message=error)
    answer = writing.evaluated(asked.id, failure, samples, argument, is_original)
    response = reading.read_response(parse(dump(answer)), asked.id)
    assert (response.refusal, response.samples) == (error or "", carried(samples, is_original))
    assert error or response.output == value

    analysis = reading.read_message(parse(dump(script.analysis(7, verdict, name))))
    assert (analysis.of, analysis.valid) == (asked.id, not verdict.accuses)


def logged(is_original, rounds):
    file = io.BytesIO()
    transcript = (OriginalTranscript if is_original else CurrentTranscript)(file)
    for number, (name, samples, verdict) in enumerate(rounds):
        timings = [Timing(name=key, nanoseconds=each) for key, each in samples.items()]
        round_ = RoundRecord(
            id=number, module="m", function=name, input=values.encode([1.5]), timings=timings
        )
        transcript.write(Event(round=round_))
        transcript.write(Event(analysis=Analysis(round_id=number, verdict=verdict.wire)))
    transcript.write(Event(finished=RunFinished(outcome=OUTCOME_SUCCESS)))
    transcript.close()
    return file.getvalue().decode()


ROUNDS = st.tuples(WORDS, SAMPLES, st.sampled_from([Verdict.OK, Verdict.WRONG_RESULT]))


@DIALECTS
@FEW
@given(st.lists(ROUNDS, min_size=1, max_size=3))
def test_a_log_is_imported_as_it_was_written(is_original, rounds):
    run = read_log(StringIO(logged(is_original, rounds)), "t")
    assert [
        ({t.name: t.nanoseconds for t in result.timings}, Verdict.from_wire(result.verdict))
        for result in run.results
    ] == [(carried(samples, is_original), verdict) for _, samples, verdict in rounds]
    is_valid = all(verdict == Verdict.OK for *_, verdict in rounds)
    assert outcome_name(run.events[-1].finished.outcome) == ("success" if is_valid else "invalid")


def places(value):
    """Each container in a document, with each of its keys."""
    keys = (
        range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ()
    )
    for key in keys:
        yield value, key
        yield from places(value[key])


@st.composite
def damaged_entries(draw):
    """Random bytes rarely parse, so these are a true log's entries with one field replaced."""
    is_original = draw(st.booleans())
    text = logged(is_original, [("f", {"t": [1]}, Verdict.OK)])
    entries = json.loads(text) if is_original else list(map(json.loads, text.splitlines()))
    holder, key = draw(st.sampled_from(list(places(entries))))
    holder[key] = draw(
        documents | st.floats() | st.integers() | st.just(10**400) | st.just("\ud800")
    )
    return entries


def assert_taken_or_garbled(line):
    with suppress(Garbled):
        values.encode(with_arrays(parse(line)))
    with suppress(Garbled):
        message = reading.read_message(parse(line))
        # Its ID is written back in the answer.
        dump(getattr(message, "id", 0))
    with suppress(Garbled):
        response = reading.read_response(parse(line), 0)
        assert all(0 <= n < 2**63 for each in response.samples.values() for n in each)
    with suppress(Garbled):
        assert read_log(StringIO(line.decode(errors="replace")), "t").events[-1].finished.outcome


@given(st.binary() | documents.map(dump))
def test_any_bytes_are_taken_or_called_garbled(line):
    assert_taken_or_garbled(line)


@given(damaged_entries())
@example([{"message": {"id": 10**20, "kind": "start"}}])
@example(
    [
        {
            "message": {"id": 0, "kind": "evaluate", "module": "m", "name": "f", "input": 10**20},
            "response": {"id": 0, "output": 1},
            "analysis": {"id": 0, "kind": "analysis", "correct": True},
        }
    ]
)
def test_a_damaged_log_is_taken_or_called_garbled(entries):
    parts = [holder[key] for holder, key in places(entries) if key in ("message", "response")]
    for part in (entries, *parts):
        assert_taken_or_garbled(json.dumps(part).encode())
