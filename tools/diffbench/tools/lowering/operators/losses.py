"""Classification losses."""

from __future__ import annotations

from math import prod

import numpy as np

from diffbench.tools.lowering.node import Node, Value, lowers, require


@lowers("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def _loss(n: Node, x: Value, given: Value, weights: Value | None = None) -> list[str]:
    require(prod(x.shape), "of an empty tensor")
    require(given.shape == x.shape[:1] + x.shape[2:], "without one target for each sample")
    reduction, ignored = n.choice("reduction", ("none", "sum", "mean")), n.get("ignore_index")
    has_softmax = n.op == "SoftmaxCrossEntropyLoss"
    targets = n.let(n.cast(given, given.dtype, np.int64))
    logs = str(x)
    if has_softmax:
        logs = n.let(f"{n.pick('jax.nn', 'F')}.log_softmax({x}, {n.axis(1)})")
    if not n.is_jax:
        options = f'reduction="{reduction}"' + f", ignore_index={ignored}" * (ignored is not None)
        function = "cross_entropy" if has_softmax else "nll_loss"
        return [f"F.{function}({x}, {targets}, {weights and n.inert(weights)}, {options})", logs]
    counts = "True"
    if ignored is not None:
        counts = n.let(f"{targets} != {ignored}")
        targets = n.let(f"jnp.where({counts}, {targets}, 0)")
    losses = n.let(f"-jnp.take_along_axis({logs}, {targets}[:, None], axis=1)[:, 0]")
    shares = f"{weights}[{targets}]" if weights else f"jnp.ones_like({losses})"
    shares = n.let(f"jnp.where({counts}, {shares}, 0)")
    losses = f"jnp.where({counts}, {losses}, 0) * {shares}"
    total = f"jnp.sum({losses})"
    return [{"none": losses, "sum": total, "mean": f"{total} / jnp.sum({shares})"}[reduction], logs]
