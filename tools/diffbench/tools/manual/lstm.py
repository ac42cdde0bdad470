"""Backpropagation through the waves of lstm."""

import numpy as np

from diffbench.tools.autodiff.arrays import Array, Arrays
from diffbench.tools.autodiff.formulas import lstm


def gradient(
    xp: Arrays, main: Array, extra: Array, state: Array, sequence: Array
) -> tuple[Array, Array]:
    layers, targets = len(state) // 2, sequence[1:]
    weights, biases = lstm.gate_parameters(xp, main)
    inputs = lstm.wave_inputs(xp, extra, sequence, layers)
    waves = len(inputs)

    # Before wave w, signals[w] holds the first layer's input and then every hidden state.
    signals = np.zeros((waves + 1, layers + 1, state.shape[1]))
    signals[:-1, :1], signals[0, 1:] = inputs, state[0::2]
    cells = np.empty((waves + 1, *state[1::2].shape))
    cells[0] = state[1::2]
    # The signal that each gate of each layer reads.
    sources = np.arange(layers) + np.array([[0], [1], [0], [1]])
    gates = np.empty((waves, *weights.shape))
    for w, opened in enumerate(gates):
        sums = signals[w, sources] * weights + biases
        opened[:3], opened[3] = xp.sigmoid(sums[:3]), np.tanh(sums[3])
        cells[w + 1] = cells[w] * opened[0] + opened[1] * opened[3]
        signals[w + 1, 1:] = opened[2] * np.tanh(cells[w + 1])
        if w < layers - 1:
            signals[w + 1, w + 2 :], cells[w + 1, w + 1 :] = signals[w, w + 2 :], cells[w, w + 1 :]

    top = signals[layers:, -1]
    probabilities = np.exp(lstm.log_probabilities(xp, extra, top))
    by_y = (probabilities * targets.sum(1)[:, None] - targets) / targets.size
    by_signals = np.zeros_like(signals)
    by_signals[layers:, -1] = by_y * extra[1]

    # The slopes within a wave need no recurrence. Those by the gates' sums are of the new cell,
    # but for the output gate's, which is of the new hidden state.
    forget, admit, output, change = gates.swapaxes(0, 1)
    squashed = np.tanh(cells[1:])
    hidden_by_cell = output * (1 - squashed * squashed)
    by_sums = gates * (1 - gates) * np.stack([cells[:-1], change, squashed, admit], 1)
    by_sums[:, 3] = admit * (1 - change * change)
    for w in range(layers - 1):
        by_sums[w, :, w + 1 :] = 0

    by_cell = np.zeros_like(cells[0])
    for w in reversed(range(waves)):
        by_hidden = by_signals[w + 1, 1:]
        by_cell = by_cell + by_hidden * hidden_by_cell[w]
        by_sums[w] *= by_cell, by_cell, by_hidden, by_cell
        by_read = by_sums[w] * weights
        by_signals[w, :-1] += by_read[0] + by_read[2]
        by_signals[w, 1:] += by_read[1] + by_read[3]
        by_cell *= forget[w]

    by_main = np.stack([(by_sums * signals[:-1, sources]).sum(0), by_sums.sum(0)])
    by_extra = np.stack([by_signals[: len(targets), 0] * sequence[:-1], by_y * top, by_y]).sum(1)
    return np.moveaxis(by_main, 2, 0).reshape(main.shape), by_extra
