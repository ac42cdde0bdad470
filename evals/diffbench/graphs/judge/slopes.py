"""One node's Jacobian, from differences of its meaning. docs/gradients.md explains the method."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from diffbench.graphs.dtypes import FLOAT32, FLOAT64, FLOATS, LIMITS
from diffbench.graphs.errors import Invalid, Unknown, Unspecified
from diffbench.graphs.estimate import NO_ERROR, Estimate
from diffbench.graphs.inference import resolve
from diffbench.graphs.ir import Array, DType, Node
from diffbench.graphs.judge.noise import LEAST_ALLOWANCE, Noise
from diffbench.graphs.judge.step import Inputs, evaluate_node, per_output, reach, run_rows

# Near the cube root of float64's epsilon, where truncation and cancellation are both about 1e-10.
_STEP = 1e-5
_OFFSETS = (-2, -1, 1, 2)
# A formula for a slope rounds as if its operands were off by this many epsilons, and then its
# result too. That is what 1 - x * x loses near 1.
_FORMULA = 4
# A slope that changes by this share within the steps is at a kink, a jump or a pole. The floor
# spares a cube at zero, whose slope is nothing but change.
_ROUGH, _ROUGH_FLOOR = 0.01, 1e-9
# Beyond this a step no longer resolves a sine. A narrow dtype stops sooner: slopes hold squares.
_TAME = 2.0**17
# Each element of an operand that is not pointwise costs eight evaluations of the node.
_MOST_COLUMNS, _MOST_ENTRIES = 2048, 1 << 21
# Of the noise's runs, one with a single sign and two with mixed ones.
_SHIFTS = (1, 2, 3)


class Jacobian(NamedTuple):
    """The entries for one operand. Rows number the elements of all float results, in order."""

    rows: Array
    columns: Array
    slope: Array
    # How far a correct tool's slope may be. NaN where it may be anything, or not finite.
    error: Array
    # An implementation may multiply any element by zero for any other, and so spread a NaN.
    mixes: bool = False


class Linearization:
    """A node at the point where the judge evaluated it. NumPy's warnings must be off."""

    def __init__(
        self,
        node: Node,
        opset: int,
        inputs: Inputs,
        outputs: Sequence[Estimate],
        slots: Sequence[int],
        noise: Noise,
    ) -> None:
        """`slots` are those of the operands that vary."""
        self._node, self._inputs, self._outputs = node, inputs, outputs
        self._call = call = resolve(node, opset)
        call.dtype, call.input_dtypes = outputs[0].dtype, [x.dtype if x else None for x in inputs]
        self._values: list[Any] = [x and x.value for x in inputs]
        self._y = self._flat([y.value for y in outputs])
        reals = [_resolved(x.dtype) for x in (*inputs, *outputs) if x and x.dtype in FLOATS]
        self.limits = max(map(LIMITS.__getitem__, reals), key=lambda limits: limits.epsilon)
        self._tame = min(_TAME, self.limits.largest**0.5 / 4)
        self._unit = _FORMULA * self.limits.epsilon
        # How far from the judge's value each operand may be, as a tool's formula sees it.
        self._play = {
            slot: np.nan_to_num(x.error + self._unit * np.abs(x.value), posinf=0)
            for slot, x in enumerate(inputs)
            if x and x.dtype in FLOATS and (slot in slots or not x.exact)
        }
        self._shifted = [
            value + noise.around(np.asarray(self._play[slot])) if slot in self._play else None
            for slot, value in enumerate(self._values)
        ]

    def jacobian(self, slot: int) -> Jacobian | None:
        """None if nothing is known of it."""
        call = self._call
        try:
            if call.operator.pointwise:
                return self._pointwise(slot)
            if call.operator.copies and self._is_data(slot):
                return self._traced(slot)
            return self._dense(slot)
        except (Invalid, Unspecified, Unknown):
            return None

    def _pointwise(self, slot: int) -> Jacobian:
        """Each result hangs on one element of the operand, so all are moved at once."""
        x, shape = self._values[slot], self._outputs[0].value.shape
        step = _step(x, self._play[slot])

        def at(rows: Sequence[Any], count: int) -> Array:
            (result,) = run_rows(self._call, self._values, rows, count)
            return np.broadcast_to(result, (count, *shape)).reshape(count, -1)

        stencil = np.array([x + offset * step for offset in _OFFSETS])
        around = at(_with([None] * len(self._values), slot, stencil), len(_OFFSETS))
        runs = self._shifted[slot]
        assert runs is not None
        rises = at(_with(self._shifted, slot, runs + step), len(runs))
        rises = rises - at(self._shifted, len(runs))
        rows = np.arange(self._y.size)
        columns = np.broadcast_to(np.arange(x.size).reshape(x.shape), shape).ravel()
        floor = self._rounding(slot)
        slope, error = self._slopes(self._y, around, rises, np.ravel(step)[columns], floor)
        return Jacobian(rows, columns, slope, error)

    def _traced(self, slot: int) -> Jacobian | None:
        """Data movement is followed exactly, by moving the elements' numbers."""
        values = list(self._values)
        for index, x in enumerate(self._inputs):
            if x and self._is_data(index):
                values[index] = np.zeros(x.value.shape)
            elif x and (x.undecided is not None or not x.exact):
                return None
        values[slot] += np.arange(1, values[slot].size + 1).reshape(values[slot].shape)
        sources = self._meaning(values)
        rows = np.flatnonzero(sources)
        doubtful = self._flat([_undecided(y) for y in self._outputs])[rows]
        error = np.where(doubtful, np.nan, 0)
        return Jacobian(rows, sources[rows].astype(int) - 1, np.ones(rows.size), error)

    def _dense(self, slot: int) -> Jacobian | None:
        x = self._values[slot]
        if x.size > _MOST_COLUMNS or x.size * self._y.size > _MOST_ENTRIES:
            return None
        rounding = self._rounding(slot)
        if np.isnan(rounding).any():
            return None
        # The widest play, since an element ties with a rival when their two errors overlap.
        steps = np.ravel(_step(x, self._play[slot].max(initial=0)))
        pairs = list(zip(self._values, self._shifted, strict=True))
        bases = [[v if runs is None else runs[run, ...] for v, runs in pairs] for run in _SHIFTS]
        moves = [(self._values, offset) for offset in _OFFSETS] + [(base, 1) for base in bases]
        results = np.empty((len(moves), x.size, self._y.size))
        for result, (base, offset) in zip(results, moves, strict=True):
            moved = np.array(base[slot], order="C")
            values, elements = _with(base, slot, moved), moved.reshape(-1)
            for column, value in enumerate(elements.tolist()):
                elements[column] = value + offset * steps[column]
                result[column] = self._meaning(values)
                elements[column] = value
        around, rises = np.split(results, [len(_OFFSETS)])
        rises -= np.array([self._meaning(base) for base in bases])[:, np.newaxis]

        linked = self._links(slot) | (around != self._y).any(0) | rises.any(0)
        columns, rows = np.nonzero(linked)
        # A selection's slope may be arithmetic too: JAX's scatter adds a loser's and takes it away.
        selecting = LEAST_ALLOWANCE * self._unit
        floor = np.where(rounding, rounding / _scales(x.ravel(), steps, linked), selecting)[rows]
        slope, error = self._slopes(
            self._y[rows], around[:, linked], rises[:, linked], steps[columns], floor
        )
        return Jacobian(rows, columns, slope, error, mixes=True)

    def _slopes(
        self, y: Array, around: Array, rises: Array, step: Array, floor: Array
    ) -> tuple[Array, Array]:
        """`around` has the results at each offset; `rises`, a step's gain in each shifted run."""
        far_below, below, above, far_above = (around - y) / step
        slope = (8 * (above - below) - (far_above - far_below)) / 12
        third = (far_above - far_below) / 2 - (above - below)
        fourth = (far_above + far_below) - 4 * (above + below)
        # Wherever a kink lies within one step, this is at least the jump in the slope. The third
        # difference alone would miss a kink at the point itself, as central differences do.
        bend = 3 * (np.abs(third) + np.abs(fourth))
        drift = 2 * np.abs(rises / step - above).max(0)
        error = bend + drift + floor
        # An operator that never rounds only selects, and any choice at a tie is within the bend.
        if self._call.operator.error:
            steepest = np.maximum(np.abs(above), np.abs(below))
            if self._call.operator.pointwise:
                # A corner between two straight sides, as Selu's, is a choice too. A norm's is 0/0.
                bend = np.minimum(bend, abs(far_above - 2 * above) + abs(far_below - 2 * below))
            rough = bend > _ROUGH * steepest + floor + _ROUGH_FLOOR
            error += LEAST_ALLOWANCE * self._unit * np.abs(slope)
            error[rough | (steepest > self._tame**2)] = np.nan
        else:
            # A step is itself rounded, and a selection has no floor to cover that.
            error += self._unit * np.abs(slope)
        known = np.isfinite(error)
        return np.where(known, slope, 0), np.where(known, error, np.nan)

    def _rounding(self, slot: int) -> Array:
        """The node's own allowance for each result, or NaN where no slope can be trusted.

        It reflects the intermediates that a formula for the slope shares, as 1 - y * y does.
        """
        call, inputs = self._call, self._inputs
        exact = [x and Estimate(_resolved(x.dtype), x.value, NO_ERROR) for x in inputs]
        alone = evaluate_node(self._node, call.opset, exact)
        wild = reach(call, [x and self._is_wild(x) for x in inputs], self._values)
        if call.operator.singular:
            wild = wild | call.operator.singular(call, slot, *inputs)
        return self._flat(
            [
                np.where(mask | self._is_wild(y) | _undecided(own), np.nan, own.error)
                for mask, y, own in zip(per_output(call, wild), self._outputs, alone, strict=True)
            ]
        )

    def _links(self, slot: int) -> Array:
        """For each element of the operand, the results that read it, even if its slope is zero."""
        masks: list[Any] = [x and np.zeros(x.value.shape, bool) for x in self._inputs]
        marks = masks[slot].reshape(-1)
        links = np.zeros((marks.size, self._y.size), bool)
        for column in range(marks.size):
            marks[column] = True
            found = per_output(self._call, reach(self._call, masks, self._values))
            pairs = zip(found, self._outputs, strict=True)
            links[column] = self._flat([np.full(y.value.shape, mask) for mask, y in pairs])
            marks[column] = False
        return links

    def _is_wild(self, x: Estimate) -> Array:
        if x.dtype not in FLOATS:
            return _undecided(x)
        return np.asarray(_undecided(x) | ~(np.abs(x.value) <= self._tame))

    def _is_data(self, slot: int) -> bool:
        schema = self._call.schema
        return schema.input(slot).variable == schema.outputs[0].variable

    def _meaning(self, values: Sequence[Any]) -> Array:
        call = self._call
        result = self._flat(per_output(call, call.operator.meaning(call, *values)))
        if result.size != self._y.size:
            raise Unspecified("the shape hangs on a value")
        return result

    def _flat(self, results: Sequence[Any]) -> Array:
        pairs = zip(results, self._outputs, strict=True)
        return np.concatenate([result for result, y in pairs if y.dtype in FLOATS], axis=None)


def _resolved(dtype: DType) -> DType:
    """Differences in float64 keep ten digits, too few to hold a tool to float64's rounding."""
    return FLOAT32 if dtype == FLOAT64 else dtype


def _step(x: Array, play: Any) -> Array:
    """Long enough to find any kink that a correct tool may be on the other side of."""
    return np.asarray(np.maximum(_STEP * np.sqrt(np.abs(x) + 0.01), 2 * play))


def _scales(x: Array, steps: Array, linked: Array) -> Array:
    """For each result, the length of input over which its intermediates may change wholly.

    A normalization divides by the size or the spread of what it reads. Its slope can then be a
    small difference of terms as large as the result over that length.
    """
    high = np.where(linked, x[:, np.newaxis], -np.inf).max(0, initial=-np.inf)
    low = np.where(linked, x[:, np.newaxis], np.inf).min(0, initial=np.inf)
    size, spread = np.maximum(np.abs(high), np.abs(low)), high - low
    scale = np.where(spread > steps.max(initial=0), np.minimum(size, spread), size)
    return np.where(scale > 0, np.minimum(scale, 1), 1)


def _undecided(x: Estimate) -> Array:
    return np.zeros(x.value.shape, bool) if x.undecided is None else x.undecided


def _with(items: Sequence[Any], slot: int, item: Any) -> list[Any]:
    return [*items[:slot], item, *items[slot + 1 :]]
