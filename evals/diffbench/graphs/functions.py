"""A model's local functions, written out so that the judge can read them."""

import onnx
import onnx.inliner

from diffbench.graphs.serde import nested_nodes


def inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    """For a model that ONNX's checker accepts. It is changed on the way."""
    _share_opsets(model)
    unsure = _spell_out_defaults(model)
    return onnx.inliner.inline_selected_functions(model, unsure, exclude=True)


def _share_opsets(model: onnx.ModelProto) -> None:
    """The inliner drops opsets that only a function imports, and skips a function of another.

    The checker has seen to it that a function's operators mean the same in the model's opset.
    """
    versions = {opset.domain: opset.version for opset in model.opset_import}
    for opset in (opset for function in model.functions for opset in function.opset_import):
        if opset.domain not in versions:
            model.opset_import.append(opset)
        opset.version = versions.setdefault(opset.domain, opset.version)


def _spell_out_defaults(model: onnx.ModelProto) -> list[tuple[str, str]]:
    """The inliner ignores the defaults of a function's attributes.

    Returns the functions for which it depends on a caller's caller whether a default applies.
    """
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    unsure = []
    bodies: list[onnx.GraphProto | onnx.FunctionProto] = [model.graph, *model.functions]
    for body in bodies:
        optional = body.attribute if isinstance(body, onnx.FunctionProto) else ()
        for node in nested_nodes(body):
            callee = functions.get((node.domain, node.op_type, node.overload))
            given = {attribute.name: attribute.ref_attr_name for attribute in node.attribute}
            for default in callee.attribute_proto if callee else ():
                if default.name not in given:
                    node.attribute.append(default)
                elif given[default.name] in optional:
                    unsure.append((node.domain, node.op_type))
    return unsure
