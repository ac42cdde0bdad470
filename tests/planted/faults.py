"""The faults. This file is also the second half of every reproducer, so it stands alone."""

import ctypes
import mmap
import os
import time

import numpy as np
import onnx

FAULTS = (
    "none",
    "wrong-value",
    "wrong-shape",
    "wrong-dtype",
    "segfault",
    "late-segfault",
    "hang",
    "slow",
    "allocate",
    "exception",
    "late-exception",
    "one-percent",
    # Wrong values that show only off the screening overlay, or only on it.
    "stock-only",
    "screen-only",
)


class Fault:
    """Strikes the node that `node` names (or whose first output it names), or else every `op`."""

    def __init__(self, settings, model):
        name = "none" if os.environ.get("PLANTED_FIXED") else settings["fault"]
        if name.endswith("-only"):
            name = "wrong-value" if name == f"{settings['mode']}-only" else "none"
        self._model = model
        self._struck = [
            node.output[0]
            for node in model.graph.node
            if (
                settings["node"] in (node.name, node.output[0])
                if settings["node"]
                else node.op_type == settings["op"]
            )
        ]
        self._name = name if self._struck else "none"

    def rewritten(self):
        """The model, with wrong values computed inside it so that they spread as real ones do."""
        if self._name not in ("wrong-value", "one-percent"):
            return self._model
        inferred = onnx.shape_inference.infer_shapes(self._model).graph
        values = (*inferred.value_info, *inferred.output)
        types = {value.name: value.type.tensor_type.elem_type for value in values}
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        del model.graph.node[:]
        for node in self._model.graph.node:
            model.graph.node.append(node)
            if (name := node.output[0]) in self._struck:
                model.graph.node[-1].output[0] = f"{name}/right"
                model.graph.node.extend(self._spoilers(name, types.get(name) or 1))
        return model

    def _spoilers(self, name, dtype):
        make = onnx.helper.make_node
        right, wide, amount, wrong = (f"{name}/{part}" for part in ("right", "wide", "by", "wrong"))
        if dtype == onnx.TensorProto.BOOL:
            return [make("Not", [right], [name])]
        op, by = ("Mul", 1.01) if self._name == "one-percent" else ("Add", 1.0)
        return [
            make("Cast", [right], [wide], to=onnx.TensorProto.DOUBLE),
            make("Constant", [], [amount], value=onnx.numpy_helper.from_array(np.array(by))),
            make(op, [wide, amount], [wrong]),
            make("Cast", [wrong], [name], to=dtype),
        ]

    def strike(self):
        if self._name == "segfault":
            ctypes.string_at(0)
        if self._name == "exception":
            raise KeyError("planted")
        if self._name == "slow":
            time.sleep(4)
        if self._name == "allocate":
            self._grow()
        while self._name == "hang":
            time.sleep(0.005)

    def _grow(self):
        """Maps the same pages again and again: the process's size grows, and costs no memory."""
        pages, held = os.memfd_create("planted"), []
        os.ftruncate(pages, 16 << 20)
        while True:
            time.sleep(0.005)
            held.append(mmap.mmap(pages, 0, mmap.MAP_SHARED | mmap.MAP_POPULATE))

    def spoiled(self, outputs):
        """Changes the shape or type of the outputs that depend on a struck node."""
        reached = set(self._struck)
        for node in self._model.graph.node:
            if reached.intersection(node.input):
                reached.update(filter(None, node.output))
        return [
            self._spoil(array) if value.name in reached else array
            for value, array in zip(self._model.graph.output, outputs, strict=True)
        ]

    def _spoil(self, array):
        if self._name == "late-segfault":
            ctypes.string_at(0)
        if self._name == "late-exception":
            raise KeyError("planted")
        if self._name == "wrong-shape":
            return array[np.newaxis]
        if self._name == "wrong-dtype":
            return array.astype(np.float32 if array.dtype == np.float64 else np.float64)
        return array
