"""ONNX Runtime with one of the kinds of bug that GenDice found, as the tool `gendice-bug`.

    gendice-bug:kind=gemm-without-c

A kind is a pattern, and what a faulty compiler does on meeting it: fail, or rewrite the model.
"""

from collections.abc import Callable
from typing import NamedTuple

import onnx
from onnx.helper import make_attribute, make_node

from diffbench.backends.compiler import Setting
from diffbench.backends.ort import OnnxRuntime


class Site:
    """One node, and what a compiler knows about its surroundings."""

    def __init__(self, model, position):
        self.model, self.position = model, position
        self.nodes = model.graph.node
        self.node = self.nodes[position]
        self.attrs = {attribute.name: attribute for attribute in self.node.attribute}

    def shape(self, slot):
        graph, name = onnx.shape_inference.infer_shapes(self.model).graph, self.node.input[slot]
        for info in (*graph.input, *graph.value_info, *graph.output):
            if info.name == name:
                return [dim.dim_value for dim in info.type.tensor_type.shape.dim]
        return next((list(tensor.dims) for tensor in graph.initializer if tensor.name == name), [])

    def follows(self, op):
        return any(n.op_type == op and self.node.input[0] in n.output for n in self.nodes)

    def later_readers(self):
        return [n for n in self.nodes[self.position + 1 :] if self.node.input[0] in n.input]


def fail(site):
    raise IndexError(f"the {site.node.op_type} converter ran off the end of a list")


def softmax_axis_is_not_last(site):
    rank = len(site.shape(0))
    return rank > 1 and "axis" in site.attrs and site.attrs["axis"].i % rank != rank - 1


def softmax_of_opset_11(site):
    (x,), (y,), axis = site.node.input, site.node.output, site.attrs["axis"].i
    site.node.CopyFrom(make_node("Reshape", [f"{y}/rows", f"{y}/shape"], [y]))
    site.nodes.insert(site.position, make_node("Shape", [x], [f"{y}/shape"]))
    site.nodes.insert(site.position, make_node("Softmax", [f"{y}/flat"], [f"{y}/rows"]))
    site.nodes.insert(site.position, make_node("Flatten", [x], [f"{y}/flat"], axis=axis))


def average_in_place_of_norm(site):
    site.node.op_type = "ReduceMean"


def always_euclidean(site):
    site.attrs["p"].CopyFrom(make_attribute("p", 2))


def overwrite_input(site):
    (x,), (y,) = site.node.input, site.node.output
    for reader in site.later_readers():
        reader.input[:] = [y if name == x else name for name in reader.input]


class Kind(NamedTuple):
    op: str
    pattern: Callable
    fault: Callable = fail

    def sites(self, model):
        """Last first, so that a rewrite moves none of those still to come."""
        positions = [n for n, node in enumerate(model.graph.node) if node.op_type == self.op]
        return [site for n in reversed(positions) if self.pattern(site := Site(model, n))]


KINDS = {
    "prelu-slope": Kind("PRelu", lambda s: len(s.shape(0)) > 1 and s.shape(1) != s.shape(0)[1:2]),
    "omitted-default": Kind("LeakyRelu", lambda s: "alpha" not in s.attrs),
    "gemm-without-c": Kind("Gemm", lambda s: len(s.node.input) == 2),
    "changed-meaning": Kind(
        "Softmax",
        lambda s: s.model.opset_import[0].version >= 13 and softmax_axis_is_not_last(s),
        softmax_of_opset_11,
    ),
    "flatten-reduce-l1": Kind("ReduceL1", lambda s: s.follows("Flatten"), average_in_place_of_norm),
    "lp-pool": Kind("LpPool", lambda s: "p" in s.attrs and s.attrs["p"].i != 2, always_euclidean),
    "conv-weights-as-input": Kind(
        "Conv", lambda s: any(info.name == s.node.input[1] for info in s.model.graph.input)
    ),
    "mean-of-one-tensor": Kind("Mean", lambda s: len(set(s.node.input)) < len(s.node.input)),
    "overwritten-input": Kind("Cos", Site.later_readers, overwrite_input),
}


class GenDiceBug(OnnxRuntime):
    name = "gendice-bug"
    id = "5d0c7a0e-3f0b-4b8e-9a55-6c1de2f4b7a3"
    packages = ("onnxruntime", "planted")
    settings = (Setting("kind", "The kind of bug.", ("none", *KINDS), "none"),)
    approximating_passes = ()
    passes = ()
    plainest = {}  # noqa: RUF012

    def reproducer(self, settings):
        return super().reproducer({"opt": "off"})

    def build(self, job):
        if kind := KINDS.get(job.settings["kind"]):
            model = onnx.ModelProto.FromString(job.serialized)
            with job.stage("import"):
                for site in kind.sites(model):
                    kind.fault(site)
            job.serialized = model.SerializeToString()
        # Unoptimized, so that the only bug is the planted one.
        job.settings = {"opt": "off"}
        return super().build(job)
