"""The loss of a character-level LSTM whose weights are all diagonal."""

from collections.abc import Iterator, Sequence
from typing import Annotated, ClassVar

import numpy as np
from msgspec import Meta, field

from diffbench.evals.autodiff.complex_step import STEP, jacobian
from diffbench.evals.autodiff.driver import Benchmark, Input, Sizes, Workload
from diffbench.evals.autodiff.options import SeededOptions, check_limit, grid
from diffbench.evals.autodiff.validation import Array, Field, largest, near

# Roughly by frequency. The curly apostrophe is what makes a character 14 bits wide.
_ALPHABET = np.array([ord(letter) for letter in " etoahsinrldu\nmywf,cgbpv\u2019k.TAxjqz"])
_BITS = 14
# Validation keeps every state, about 2 kB of them for each.
_MAX_CELL_STEPS = 500_000


class LstmOptions(SeededOptions):
    layers: Annotated[list[Annotated[int, Meta(ge=1, le=256)]], Meta(description="Layers")] = field(
        name="l", default_factory=list
    )
    c: Annotated[list[Annotated[int, Meta(ge=2)]], Meta(description="Characters")] = field(
        default_factory=list
    )


def generate(seed: int, layers: int, characters: int) -> Input:
    random = np.random.default_rng(seed)
    odds = 1 / np.arange(3, len(_ALPHABET) + 3)
    text = random.choice(_ALPHABET, characters, p=odds / odds.sum())
    return {
        "main_params": random.random((2 * layers, 4 * _BITS)),
        "extra_params": random.random((3, _BITS)),
        "state": random.random((2 * layers, _BITS)),
        "sequence": (text[:, None] >> np.arange(_BITS)[::-1] & 1).astype(np.float64),
    }


def _cell(forget: Array, admit: Array, show: Array, change: Array, cell: Array) -> Sequence[Array]:
    """The next hidden and cell state, from the four gates' sums and the last cell state."""
    cell = cell / (1 + np.exp(-forget)) + np.tanh(change) / (1 + np.exp(-admit))
    return np.tanh(cell) / (1 + np.exp(-show)), cell


def _states(inputs: Array, weights: Array, biases: Array, state: Array) -> list[Array]:
    """For each layer, its hidden and cell state before each step and after the last.

    Each layer runs one step behind the one below it, so that one call advances them all.
    """
    steps, layers = len(inputs), len(state)
    # Layer j is column j + 1. Column 0 stands in for a layer below, and shows the inputs.
    history = np.zeros((steps + layers, 2, layers + 1, state.shape[-1]))
    history[:steps, 0, 0] = inputs
    for tick in range(len(history) - 1):
        if tick < layers:
            history[tick, :, tick + 1] = state[tick]
        hidden, cell = history[tick]
        sums = np.array([hidden[:-1], hidden[1:]] * 2) * weights + biases
        history[tick + 1, :, 1:] = _cell(*sums, cell[1:])  # type: ignore[call-arg]
    return [history[j : j + steps + 1, :, j + 1] for j in range(layers)]


def _pull_back(
    below: Array, states: Array, weights: Array, biases: Array, by_hidden: Array
) -> tuple[Array, Array]:
    """From the loss's slopes by a layer's outputs to those by its parameters and its inputs."""
    read = np.array([below, states[:-1, 0]] * 2)
    arguments = [*(read * weights[:, None] + biases[:, None]), states[:-1, 1]]
    # Steps and bits do not mix inside a cell, so one complex step serves them all.
    local = np.empty((len(arguments), 2, *below.shape))
    for index, value in enumerate(arguments):
        moved = [*arguments[:index], value + STEP * 1j, *arguments[index + 1 :]]
        local[index] = np.imag(_cell(*moved)) / STEP
    by_last_state = np.array([local[1] * weights[1] + local[3] * weights[3], local[4]])
    by_state = np.array([by_hidden, np.zeros_like(by_hidden)])
    for step in range(len(below) - 1, 0, -1):
        by_state[:, step - 1] += (by_last_state[:, :, step] * by_state[:, step]).sum(1)
    by_sum = (local[:4] * by_state).sum(1)
    by_parameters = np.array([(by_sum * read).sum(1), by_sum.sum(1)])
    return by_parameters, by_sum[0] * weights[0] + by_sum[2] * weights[2]


def reference(argument: Input) -> tuple[Field, Field]:
    """The chain rule over time and layers. Every nonlinear link is a complex step."""
    text, (scale_in, scale_out, bias_out) = argument["sequence"], argument["extra_params"]
    bits, targets = text.shape[1], text[1:]
    weights, biases = argument["main_params"].reshape(-1, 2, 4, bits).transpose(1, 2, 0, 3)
    inputs = text[:-1] * scale_in
    states = _states(inputs, weights, biases, argument["state"].reshape(-1, 2, bits))
    signals = [inputs, *(history[1:, 0] for history in states)]

    def losses(y: Array) -> Array:
        normaliser = np.log(2 + np.exp(y).sum(1, keepdims=True))
        return np.asarray((targets * (normaliser - y)).sum(1) / targets.size)

    predictions = signals[-1] * scale_out + bias_out
    loss, by_prediction = losses(predictions).sum(), jacobian(losses, predictions)
    by_signal = by_prediction * scale_out
    main = np.empty((len(states), 2, 4, bits))
    for j in reversed(range(len(states))):
        layer = signals[j], states[j], weights[:, j], biases[:, j]
        main[j], by_signal = _pull_back(*layer, by_signal)
    extra = np.sum([by_signal * text[:-1], by_prediction * signals[-1], by_prediction], axis=1)
    gradient = np.vstack([main.reshape(-1, bits), extra])
    # The gradient fades from each layer to the one below, so each gate has its own scale. It is
    # widened because float32, adding up 8,192 near-equal steps, drifts by 4e-4.
    return near(loss), near(gradient.ravel(), scale=5 * largest(gradient, 1).repeat(bits))


class Lstm(Benchmark[LstmOptions]):
    name = "lstm"
    id = "12c010d7-3626-4b44-8e8b-45a38267ea7c"
    options_type = LstmOptions
    functions: ClassVar = {
        "objective": "e68f0209-690e-4a96-9f02-5b8dc59b1fe2",
        "jacobian": "cb2ef41f-23ff-4185-953b-a6bf894d222f",
    }
    generator_id = "08ae69d1-2092-4994-b5b8-443103eec36a"
    generate, reference = generate, reference
    default_sizes: ClassVar = {"layers": [2, 4, 6], "c": [1024, 4096, 8192]}
    quick_sizes: ClassVar = {"layers": [2, 3], "c": [32]}

    def sized(self, sizes: Sizes) -> Iterator[Workload]:
        for layers, c in grid(sizes["layers"], sizes["c"]):
            description = f"l={layers},c={c}"
            check_limit(description, "steps of a layer", layers * c, _MAX_CELL_STEPS)
            yield description, {"seed": self.options.seed, "layers": layers, "characters": c}
