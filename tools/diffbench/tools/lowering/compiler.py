"""A library as a backend. A worker executes the very source that a reproducer prints."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property, partial
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, ClassVar

from diffbench.backends import origins
from diffbench.backends.compiler import (
    PLAIN_REFUSALS,
    Compiler,
    Derivative,
    Runner,
    Setting,
    Settings,
)

if TYPE_CHECKING:
    import onnx

    from diffbench.backends.job import Job
    from diffbench.tools.lowering.program import Program

EAGER, COMPILED = "eager", "compiled"
MODE = Setting(
    "mode",
    'How ONNX models run. "auto" is the library\'s usual way, and campaigns also try the other.',
    ("auto", EAGER, COMPILED),
    "auto",
)

REFUSALS = (*PLAIN_REFUSALS, r"^(?:NotLowered|NotImplementedError)\b")
_UNKNOWN_NAME = re.compile(
    r"(?:module '[\w.]+' has no attribute|unexpected keyword argument|NameError: name) '(\w+)'"
)

_FILE = "<lowered>"

_IMPORTS = """\
from math import inf, nan

import numpy as np
from onnx.numpy_helper import to_array
"""

_PART = '''\
def part(forward, inputs, wrt, of):
    """The outputs at the positions `of`, as a function of the inputs at the positions `wrt`."""

    def function(*chosen):
        given = [chosen[wrt.index(i)] if i in wrt else x for i, x in enumerate(inputs)]
        outputs = forward(*given)
        return [outputs[i] for i in of]

    return function
'''

_ENTRIES = """\
def run(model, feeds):
    inputs = [tensor(feeds[x.name]) for x in model.graph.input if x.name in feeds]
    return [array(y) for y in compiled(lowered(model))(*inputs)]


def derive(method, model, inputs, seeds, wrt, of):
    xs = [x.name for x in model.graph.input if x.name in inputs]
    ys = [y.name for y in model.graph.output]
    function = method(lowered(model), [xs.index(x) for x in wrt], [ys.index(y) for y in of])
    results = function([tensor(inputs[x]) for x in xs], [tensor(s) for s in seeds.values()])
    return [array(result) for result in results]


def gradient(model, inputs, cotangents, wrt):
    return derive(reverse_mode, model, inputs, cotangents, wrt, cotangents)


def tangent(model, inputs, tangents, of):
    return derive(forward_mode, model, inputs, tangents, tangents, of)
"""


class LoweringCompiler(Compiler):
    settings: ClassVar[tuple[Setting, ...]] = (MODE,)
    # What "auto" runs.
    usual_mode: ClassVar[str]
    # Python that defines `reverse_mode` and `forward_mode`. Each takes the lowered function and
    # the positions `wrt` and `of`, and returns a function of a list of inputs and one of seeds.
    derivative_source: ClassVar[str]

    @cached_property
    def scratch(self) -> TemporaryDirectory[str]:
        """The service owns it, because workers are killed and cannot tidy up."""
        return TemporaryDirectory(prefix="diffbench-", ignore_cleanup_errors=True)

    def mode(self, settings: Settings) -> str:
        chosen = settings[MODE.name]
        return self.usual_mode if chosen == MODE.default else chosen

    def alternatives(self, settings: Settings) -> list[Settings]:
        other = COMPILED if self.usual_mode == EAGER else EAGER
        return [{MODE.name: other}] if settings[MODE.name] == MODE.default else []

    @abstractmethod
    def setup(self, is_compiled: bool) -> str:
        """Python that imports the library, and defines `tensor`, `array` and `compiled`."""

    def reproducer(self, settings: Settings) -> str:
        return f"raise RuntimeError('a reproducer for {self.name} is written for one model')\n"

    def model_reproducer(
        self, settings: Settings, model: onnx.ModelProto, feeds: dict[str, Any]
    ) -> str:
        from diffbench.tools.lowering.node import NotLowered
        from diffbench.tools.lowering.program import lower

        try:
            program = lower(model, feeds, self.packages[0])
        except NotLowered:
            return ""
        setup = self.setup(self.mode(settings) == COMPILED)
        parts = _IMPORTS + setup, program.source, _PART, self.derivative_source, _ENTRIES
        return "\n\n".join(parts)

    # The remaining methods run in the zygote or a worker.

    def warm_up(self) -> None:
        import numpy as np

        from diffbench.backends.job import Job
        from diffbench.tools.lowering.program import lower

        lower(Job.sample({}).model, {"x": np.ones(2, np.float32)}, self.packages[0])

    @abstractmethod
    def start(self, is_compiled: bool) -> None:
        """Does in a worker what would not survive a fork. No model is to blame for any of it."""

    def share_kernels(self) -> None:
        """Lets eager mode use what other workers of this service have compiled."""

    def configured(self, settings: Settings) -> AbstractContextManager[object]:
        """Surrounds all of the library's work on a model."""
        return nullcontext()

    def compiling(self) -> AbstractContextManager[object]:
        return nullcontext()

    @abstractmethod
    def wait(self, results: Any) -> None:
        """Returns once they are complete on the device."""

    def build(self, job: Job) -> Runner:
        return partial(_Function(self, job, "run", [], []), seeds={})

    def gradient(self, job: Job, wrt: list[str], of: list[str]) -> Derivative:
        return _Function(self, job, "gradient", wrt, of)

    def tangent(self, job: Job, wrt: list[str], of: list[str]) -> Derivative:
        return _Function(self, job, "tangent", wrt, of)

    def node(self, error: BaseException, job: Job) -> str:
        return str(getattr(error, "node_label", ""))


@contextmanager
def _refusing() -> Iterator[None]:
    """Lowering is our work, so it stays outside every stage, where a limit accuses nobody."""
    from diffbench.backends.job import StageFailed
    from diffbench.tools.lowering.node import NotLowered

    try:
        yield
    except NotLowered as error:
        raise StageFailed("import", error) from None


class _Function:
    """Lowers and compiles when it first sees inputs, and again if they change what it wrote."""

    def __init__(
        self, compiler: LoweringCompiler, job: Job, name: str, wrt: list[str], of: list[str]
    ) -> None:
        from diffbench.tools.lowering.program import check_operators

        with _refusing():
            check_operators(job.model)
        job.inline_external_data()
        self._compiler, self._job, self._name, self._wrt, self._of = compiler, job, name, wrt, of
        self._is_compiled = compiler.mode(job.settings) == COMPILED
        self._fixed: frozenset[str] = frozenset()
        self._key: object = None
        self._program: Program
        self._scope: dict[str, Any] = {}
        self._function: Callable[..., Any]

    def __call__(self, feeds: dict[str, Any], seeds: dict[str, Any]) -> list[Any]:
        is_new = self._key != self._key_of(feeds)
        if is_new:
            self._key = None
            self._load(self._lowered(feeds))
        arguments = [list(map(self._scope["tensor"], given.values())) for given in (feeds, seeds)]
        if is_new and self._is_compiled:
            stage = "compile" if self._name == "run" else "differentiate"
            with self._compiler.compiling(), self._stage(stage):
                self._compiler.wait(self._function(*arguments))
        self._key = self._key_of(feeds)
        with self._stage(self._name):
            results = self._function(*arguments)
            self._compiler.wait(results)
        return list(map(self._scope["array"], results))

    @contextmanager
    def _stage(self, name: str) -> Iterator[None]:
        """Adds the node to a failure, and takes the blame for a name that this release lacks."""
        from diffbench.backends.job import StageFailed
        from diffbench.tools.lowering.node import NotLowered

        try:
            with self._compiler.configured(self._job.settings), self._job.stage(name):
                yield
        except StageFailed as failed:
            error, program = failed.error, self._program
            # JAX rebuilds the frames of a forward pass with only their files and lines.
            lines = (f.f_lineno for f in origins.frames(error) if f.f_code.co_filename == _FILE)
            label = next((program.labels[line - 1] for line in lines if line), "")
            # A library's derivative rules and generated code fail in the same words as our source.
            unknown = _UNKNOWN_NAME.search(f"{type(error).__name__}: {error}")
            ours = re.findall(r"\w+", program.source + self._compiler.derivative_source)
            if unknown and unknown[1] in ours:
                error = NotLowered(f"this release does not know {unknown[1]}")
            vars(error)["node_label"] = label
            raise StageFailed(name, error) from None

    def _key_of(self, feeds: dict[str, Any]) -> object:
        shapes = [getattr(value, "shape", None) for value in feeds.values()]
        return shapes, [feeds[name].tobytes() for name in self._fixed]

    def _lowered(self, feeds: dict[str, Any]) -> Program:
        from diffbench.tools.lowering.node import require
        from diffbench.tools.lowering.program import lower

        with _refusing():
            program = lower(self._job.model, feeds, self._compiler.packages[0])
            otherwise = "a derivative by an input that the library's call takes as a constant"
            require(program.inert.isdisjoint(self._wrt), otherwise)
        self._fixed = program.fixed
        return program

    def _load(self, program: Program) -> None:
        compiler, model = self._compiler, self._job.model
        self._program = program
        # Fresh code for each model: torch.compile gives up on code that it has often compiled.
        scope = self._scope = {"__name__": "lowered"}
        setup = compiler.setup(self._is_compiled)
        exec("\n".join([_IMPORTS, setup, _PART, compiler.derivative_source]), scope)
        exec(compile(program.source, _FILE, "exec"), scope)
        compiler.start(self._is_compiled)
        if not self._is_compiled and not self._job.is_isolated:
            compiler.share_kernels()
        with self._stage("import"):
            forward = scope["lowered"](model)
        if self._name == "run":
            compiled = scope["compiled"](forward)
            self._function = lambda inputs, seeds: compiled(*inputs)
            return
        inputs = [value.name for value in self._job.inputs]
        outputs = [value.name for value in model.graph.output]
        method = scope["reverse_mode" if self._name == "gradient" else "forward_mode"]
        self._function = method(
            forward, [*map(inputs.index, self._wrt)], [*map(outputs.index, self._of)]
        )
