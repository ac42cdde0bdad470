"""A vector-Jacobian product from TVM's Gradient pass, which differentiates only a scalar.

Everything below this docstring is also part of TVM's reproducers, so it stands alone.
"""

from typing import Any

import tvm
from tvm import relax


def with_loss(mod: Any, model: Any, of: list[str]) -> tuple[Any, dict[str, Any]]:
    """Makes `main` return the sum of each output times a cotangent, which is a new parameter."""
    main = mod["main"]
    if [type(block) for block in main.body.blocks] != [relax.DataflowBlock]:
        raise NotImplementedError("the Gradient pass takes only a single dataflow block")
    *bindings, result = main.body.blocks[0].bindings
    names = [value.name for value in model.graph.output]
    outputs = dict(zip(names, result.value if len(names) > 1 else [result.value], strict=True))
    for name in of:
        if not isinstance(getattr(outputs[name].ty, "shape", None), relax.ShapeExpr):
            raise NotImplementedError(f"the Gradient pass needs the shape of {name!r}")
    builder = relax.BlockBuilder(mod)
    cotangents = {name: relax.Var("cotangent", outputs[name].ty) for name in of}
    with builder.function("loss", [*main.params, *cotangents.values()]):
        with builder.dataflow():
            for binding in bindings:
                builder.emit_normalized(binding)
            terms = [_weighted(outputs[name], cotangents[name]) for name in of]
            loss = builder.emit_output(sum(terms[1:], terms[0]))
        builder.emit_func_output(loss)
    return builder.get(), cotangents


def _weighted(output: Any, cotangent: Any) -> Any:
    if any(type(length) is tvm.tirx.IntImm and length == 0 for length in output.ty.shape):
        return relax.const(0, "float32")
    term = relax.op.multiply(output, cotangent)
    if output.ty.ndim:
        term = relax.op.sum(term)
    return term if output.ty.dtype == "float32" else relax.op.astype(term, "float32")


def adjoint(mod: Any, model: Any, inputs: list[str], wrt: list[str]) -> Any:
    """A module whose `loss_adjoint` returns the loss, and its gradient for each of `wrt`."""
    del mod["main"]
    mod = relax.transform.DeadCodeElimination()(mod)
    # The pass for training would make a BatchNormalization ignore the statistics that it is given.
    if not any(a.name == "training_mode" and a.i for n in model.graph.node for a in n.attribute):
        mod = relax.transform.DecomposeOpsForInference()(mod)
    mod = relax.transform.DecomposeOpsForTraining()(mod)
    parameters = [mod["loss"].params[inputs.index(name)] for name in wrt]
    mod = relax.transform.Gradient("loss", parameters)(mod)
    del mod["loss"]
    return mod
