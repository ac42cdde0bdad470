"""RNN, GRU and LSTM.

A recurrence may damp an error or amplify it, so no formula bounds it usefully. The error rule
instead runs the recurrence several times, with noise in place of each rounding.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import isqrt
from typing import Any, NamedTuple

import numpy as np

from diffbench.graphs.builder import MAX_ELEMENTS, Builder
from diffbench.graphs.declaration import Call, Draft, declare
from diffbench.graphs.domains import Domain
from diffbench.graphs.errors import Unspecified, require
from diffbench.graphs.ir import Array, Shape, Tensor
from diffbench.graphs.rules.batches import affordable
from diffbench.graphs.rules.functions import sigmoid
from diffbench.graphs.rules.precision import SINGLE, coarsest, in_epsilons
from diffbench.graphs.rules.rounding import growth

_DIRECTIONS = {"forward": (1,), "reverse": (-1,), "bidirectional": (1, -1)}
_RUNS = 8
# No kernel is vectorized over time, and the judge takes as long over a step as over a whole node.
_MOST_STEPS = 4
# Once the runs have drifted this far apart, they no longer say how far a tool may be.
_CHAOS = 1 / 8


class Activation(NamedTuple):
    apply: Callable[..., Any]
    # Of alpha and then beta, as far as it takes them. None: the text gives no default.
    defaults: tuple[float | None, ...] = ()


_ACTIVATIONS = {
    "Relu": Activation(lambda x: np.maximum(x, 0)),
    "Tanh": Activation(np.tanh),
    "Sigmoid": Activation(sigmoid),
    "Softsign": Activation(lambda x: x / (1 + np.abs(x))),
    "Softplus": Activation(lambda x: np.logaddexp(x, 0)),
    "LeakyRelu": Activation(lambda x, a: np.where(x < 0, a * x, x), (0.01,)),
    "ThresholdedRelu": Activation(lambda x, a: (x >= a) * x, (1,)),
    "Elu": Activation(lambda x, a: np.where(x < 0, a * np.expm1(x), x), (1,)),
    "Affine": Activation(lambda x, a, b: a * x + b, (None, None)),
    "ScaledTanh": Activation(lambda x, a, b: a * np.tanh(b * x), (None, None)),
    "HardSigmoid": Activation(lambda x, a, b: np.clip(a * x + b, 0, 1), (0.2, 0.5)),
}
Bound = tuple[str, list[float]]


class Arithmetic:
    """The steps of a cell. If `noisy`, a leading axis holds runs that each round differently."""

    def __init__(self, call: Call, noisy: bool) -> None:
        self.call, self.noisy = call, noisy
        self.clip = call.get("clip", np.inf)
        self.unit, self.floor, self.ceiling = coarsest(call.dtype)
        self.rng = np.random.default_rng(0)

    def rounded(self, value: Any, size: Callable[[], Any]) -> Any:
        """`size` is the error in epsilons. A run that has no bound becomes NaN."""
        if not self.noisy:
            return value
        noise = self.rng.random((_RUNS, *value.shape[-2:])) - 0.5
        noise[0], noise[1] = np.abs(noise[0]), -np.abs(noise[1])  # real rounding can be biased
        error = size()
        moved = value + (noise + np.copysign(0.5, noise)) * (error * self.unit + self.floor)
        return np.where(error > self.ceiling, np.nan, moved)

    def product(self, x: Array, weights: Array, bias: Array) -> Any:
        terms = growth(x.shape[-1] + 2)
        return self.rounded(
            x @ weights.T + bias, lambda: terms * (np.abs(x) @ np.abs(weights).T + np.abs(bias))
        )

    def sum(self, *terms: Any) -> Any:
        return self.rounded(sum(terms), lambda: sum(map(np.abs, terms)))

    def activate(self, activation: Bound, x: Array) -> Any:
        name, parameters = activation
        x = np.clip(x, -self.clip, self.clip)
        y = _ACTIVATIONS[name].apply(x, *parameters)
        if self.noisy and name == "ThresholdedRelu":
            y = np.where(np.abs(x - parameters[0]).min(0) <= 4 * np.ptp(x, 0), np.nan, y)
        if self.noisy and name == "Softplus":  # the text's formula overflows
            y = np.where(np.exp(x) > self.ceiling, np.nan, y)
        slack = max(1, SINGLE / self.unit) if parameters else 1
        return self.rounded(y, lambda: (4 * np.abs(y) + 2) * slack)


class Layer(NamedTuple):
    """One direction's recurrent weights, with a leading axis of gates."""

    weights: Array
    bias: Array
    peepholes: Array
    activations: list[Bound]


def _rnn(do: Arithmetic, layer: Layer, fed: Sequence[Array], h: Array) -> list[Array]:
    recurrent = do.product(h, layer.weights[0], layer.bias[0])
    return [do.activate(layer.activations[0], fed[0] + recurrent)]


def _gru(do: Arithmetic, layer: Layer, fed: Sequence[Array], h: Array) -> list[Array]:
    weights, bias, _, (f, g) = layer
    update, reset = (do.activate(f, fed[i] + do.product(h, weights[i], bias[i])) for i in (0, 1))
    if do.call["linear_before_reset"]:
        recurrent = reset * do.product(h, weights[2], bias[2])
    else:
        recurrent = do.product(reset * h, weights[2], bias[2])
    candidate = do.activate(g, fed[2] + recurrent)
    return [do.sum(candidate, -update * candidate, update * h)]


def _lstm(do: Arithmetic, layer: Layer, fed: Sequence[Array], h: Array, c: Array) -> list[Array]:
    weights, bias, peepholes, (f, g, squash) = layer
    sums = [fed[i] + do.product(h, weights[i], bias[i]) for i in range(4)]
    admit, forget = (do.activate(f, do.sum(sums[i], peepholes[i] * c)) for i in (0, 2))
    c = do.sum(forget * c, admit * do.activate(g, sums[3]))
    h = do.activate(f, do.sum(sums[1], peepholes[1] * c)) * do.activate(squash, c)
    if do.noisy:
        # The text does not say how the gates are coupled, and tools differ on clipping the cell.
        h = np.where(np.abs(c) > do.clip, np.nan, h)
        return [h * np.nan, c * np.nan] if do.call["input_forget"] else [h, c]
    return [h, c]


class Cell(NamedTuple):
    step: Callable[..., list[Array]]
    gates: int
    states: int
    activations: tuple[str, ...]


_CELLS = {
    "RNN": Cell(_rnn, 1, 1, ("Tanh",)),
    "GRU": Cell(_gru, 3, 1, ("Sigmoid", "Tanh")),
    "LSTM": Cell(_lstm, 4, 2, ("Sigmoid", "Tanh", "Tanh")),
}


def _draw_activations(b: Builder, count: int) -> dict[str, Any]:
    """All take the same parameters, so that it is clear which is whose."""
    taken = b.choice((0, 0, 1, 2))
    names = [name for name, (_, defaults) in _ACTIVATIONS.items() if len(defaults) == taken]
    attrs: dict[str, Any] = {"activations": tuple([b.choice(names) for _ in range(count)])}
    for name in ("activation_alpha", "activation_beta")[:taken]:
        attrs[name] = tuple([b.real(1 / 8, 1) for _ in range(count)])
    return attrs


def _draw(cell: Cell, b: Builder) -> Draft:
    attrs = b.optional(direction=b.choice(tuple(_DIRECTIONS)), linear_before_reset=b.integer(0, 1))
    attrs |= b.optional(layout=int(b.chance(0.2)), input_forget=int(b.chance(0.03)))
    ways, batch_first = len(_DIRECTIONS[attrs.get("direction", "forward")]), attrs.get("layout")
    time_axis = 1 if batch_first else 0

    def short_sequence() -> Shape:
        lengths = enumerate(b.shape(3, 3, 1))
        return tuple([min(n, _MOST_STEPS) if axis == time_axis else n for axis, n in lengths])

    x = b.operand(
        min_rank=3,
        max_rank=3,
        nonempty=True,
        where=lambda shape: shape[time_axis] <= _MOST_STEPS,
        new=short_sequence,
    )
    steps, batch = x.shape[time_axis], x.shape[1 - time_axis]
    hidden = affordable(b.length(1), ways, max(steps * batch, cell.gates * x.shape[2]))
    attrs["hidden_size"] = hidden = min(hidden, isqrt(MAX_ELEMENTS // (ways * cell.gates)))
    if b.chance(0.3):
        attrs |= _draw_activations(b, ways * len(cell.activations))
    if b.chance(0.2):
        attrs["clip"] = b.real(0.5, 3)
    # Larger weights saturate the gates or make the recurrence chaotic.
    bound = 1 if hidden < 8 else 1 / 4
    weights = Domain(-bound, bound)

    def perhaps(*shape: int) -> Tensor | None:
        return b.shaped(x.dtype, shape, weights) if b.chance() else None

    rows = cell.gates * hidden
    inputs = [
        x,
        b.shaped(x.dtype, (ways, rows, x.shape[2]), weights),
        b.shaped(x.dtype, (ways, rows, hidden), weights),
        perhaps(ways, 2 * rows),
        b.shaped(b.dtype(4), (batch,), Domain(1, steps, required=True)) if b.chance(0.3) else None,
    ]
    state = (batch, ways, hidden) if batch_first else (ways, batch, hidden)
    inputs += [perhaps(*state) for _ in range(cell.states)]
    if cell.states > 1:
        inputs.append(perhaps(ways, 3 * hidden))
    return Draft(inputs, attrs, b.integer(1, 1 + cell.states))


def _activations(call: Call, ways: int) -> list[Bound]:
    usual = _CELLS[call.operator.name].activations * ways
    names = call.attrs.get("activations", usual)
    if len(names) != len(usual) or not set(names) <= set(_ACTIVATIONS):
        raise Unspecified("the activations are not those that the text lists")
    bound: list[Bound] = [(name, []) for name in names]
    for slot, attribute in enumerate(("activation_alpha", "activation_beta")):
        given = call.get(attribute, ())
        takers = [i for i, name in enumerate(names) if len(_ACTIVATIONS[name].defaults) > slot]
        for turn, i in enumerate(takers):
            default = _ACTIVATIONS[names[i]].defaults[slot]
            # Does an activation that takes no parameter still consume one?
            readings = {given[n] if n < len(given) else default for n in (turn, i)}
            if len(readings) > 1 or (value := readings.pop()) is None:
                raise Unspecified(f"it is not clear which {attribute} an activation has")
            bound[i][1].append(value)
    return bound


def _shape(call: Call, x: Tensor, w: Tensor, r: Tensor, *rest: Tensor | None) -> list[Shape]:
    require(x.rank == r.rank == 3, "X and R must have rank 3")
    require(call["direction"] in _DIRECTIONS, "the direction is not one of those listed")
    ways, batch_first = len(_DIRECTIONS[call["direction"]]), call.get("layout")
    steps, batch = x.shape[1::-1] if batch_first else x.shape[:2]
    hidden = call.get("hidden_size", r.shape[2])
    rows = _CELLS[call.operator.name].gates * hidden
    state = (batch, ways, hidden) if batch_first else (ways, batch, hidden)
    expected = [(ways, rows, x.shape[2]), (ways, rows, hidden), (ways, 2 * rows), (batch,)]
    for given, shape in zip(
        (w, r, *rest), [*expected, state, state, (ways, 3 * hidden)], strict=False
    ):
        require(not given or given.shape == shape, f"an input must have shape {list(shape)}")
    _activations(call, ways)
    if not steps:
        raise Unspecified("an empty sequence has no last state")
    return [(batch, steps, ways, hidden) if batch_first else (steps, *state), state, state]


def _run(do: Arithmetic, x: Array, w: Array, r: Array, *rest: Any) -> list[Array]:
    """The outputs, behind a leading axis of runs. NaN marks what the text leaves open."""
    call, cell = do.call, _CELLS[do.call.operator.name]
    bias, lengths, *initial, peepholes = (*rest, *[None] * 5)[:5]
    if batch_first := call.get("layout"):
        x, initial = x.swapaxes(0, 1), [s if s is None else s.swapaxes(0, 1) for s in initial]
    (steps, batch, _), (ways, _, hidden) = x.shape, r.shape
    lengths = np.full(batch, steps) if lengths is None else lengths
    require(((lengths >= 0) & (lengths <= steps)).all(), "a sequence length is out of range")
    bias = np.zeros((ways, 2 * cell.gates * hidden)) if bias is None else bias
    peepholes = np.zeros((ways, 3 * hidden)) if peepholes is None else peepholes
    activations, count = _activations(call, ways), len(cell.activations)
    runs = _RUNS if do.noisy else 1
    y = np.empty((runs, steps, ways, batch, hidden))
    last = np.empty((cell.states, runs, ways, batch, hidden))
    for way, order in enumerate(_DIRECTIONS[call["direction"]]):
        input_bias, own_bias = bias[way].reshape(2, cell.gates, hidden)
        layer = Layer(
            r[way].reshape(cell.gates, hidden, hidden),
            own_bias,
            peepholes[way].reshape(3, hidden),
            activations[way * count : (way + 1) * count],
        )
        states = [
            np.zeros((batch, hidden)) if s is None else s[way] for s in initial[: cell.states]
        ]
        for t in range(steps)[::order]:
            fed = np.split(do.product(x[t], w[way], input_bias.ravel()), cell.gates, -1)
            running, stepped = (t < lengths)[:, None], cell.step(do, layer, fed, *states)
            if do.noisy:
                spread = np.ptp(stepped[0], 0) / np.maximum(np.abs(stepped[0][0]), 1)
                stepped = [np.where(spread > _CHAOS, np.nan, state) for state in stepped]
            states = [np.where(running, *pair) for pair in zip(stepped, states, strict=True)]
            y[:, t, way] = np.where(running, states[0], np.nan)
        for final, state in zip(last, states, strict=True):
            final[:, way] = np.where(lengths[:, None] > 0, state, np.nan)
    return [np.moveaxis(out, -2, 1) if batch_first else out for out in (y, *last)]


def _error(call: Call, y: list[Array], *inputs: Any) -> list[Array]:
    runs = _run(Arithmetic(call, noisy=True), *[x and x.value for x in inputs])
    return [
        in_epsilons(call.dtype, np.abs(noisy - exact).max(0))
        for noisy, exact in zip(runs, y, strict=True)
    ]


for _name, _cell in _CELLS.items():
    declare(
        _name,
        draw=partial(_draw, _cell),
        shape=_shape,
        meaning=lambda call, *inputs: [y[0] for y in _run(Arithmetic(call, noisy=False), *inputs)],
        error=_error,
        since=7,
    )
