"""A stack of LSTM layers with diagonal weights, run as a wavefront.

In wave w, layer j reads character w - j. So each wave updates all the layers with one set of array
operations, and c + l waves do the work of c l steps.
"""

from diffbench.tools.autodiff.arrays import Array, Arrays

# Hidden and cell, each [layers,b].
Memory = tuple[Array, Array]


def gate_parameters(xp: Arrays, main: Array) -> Array:
    """Weights and biases [2,4,layers,b], for the forget, input, output and change gates."""
    return xp.moveaxis(main.reshape(len(main) // 2, 2, 4, -1), 0, 2)


def wave_inputs(xp: Arrays, extra: Array, sequence: Array, layers: int) -> Array:
    """What the first layer reads [waves,1,b]. What it makes of the padding is never used."""
    padding = xp.zeros((layers - 1, sequence.shape[1]))
    return xp.concatenate([sequence[:-1] * extra[0], padding])[:, None]


def log_probabilities(xp: Arrays, extra: Array, top: Array) -> Array:
    y = top * extra[1] + extra[2]
    return y - xp.log(2 + xp.exp(y).sum(1))[:, None]


def objective(xp: Arrays, main: Array, extra: Array, state: Array, sequence: Array) -> Array:
    layers = len(state) // 2
    (wf, wi, wo, wc), (bf, bi, bo, bc) = gate_parameters(xp, main)

    def wave(memory: Memory, first: Array) -> tuple[Memory, Array]:
        hidden, cell = memory
        below = xp.concatenate([first, hidden[:-1]])
        forget, output = xp.sigmoid(below * wf + bf), xp.sigmoid(below * wo + bo)
        cell = cell * forget + xp.sigmoid(hidden * wi + bi) * xp.tanh(hidden * wc + bc)
        hidden = output * xp.tanh(cell)
        return (hidden, cell), hidden

    def early_wave(progress: tuple[int, Memory]) -> tuple[int, Memory]:
        """The layers that it has not reached keep their first state."""
        number, old = progress
        new, _ = wave(old, inputs[number])
        reached = xp.arange(layers)[:, None] <= number
        return number + 1, (xp.where(reached, new[0], old[0]), xp.where(reached, new[1], old[1]))

    inputs = wave_inputs(xp, extra, sequence, layers)
    _, memory = xp.repeat(early_wave, (0, (state[0::2], state[1::2])), layers - 1)
    _, hiddens = xp.scan(wave, memory, inputs[layers - 1 :])
    return -(log_probabilities(xp, extra, hiddens[:, -1]) * sequence[1:]).mean()
