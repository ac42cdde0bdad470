"""Puts an eval's workloads to the tools of a run, and judges the answers between rounds."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, ClassVar, TypeAlias, TypeVar

from diffbench.evals.autodiff.options import TimedOptions
from diffbench.evals.autodiff.validation import Expected, judge
from diffbench.sdk.eval import Eval
from diffbench.sdk.identity import benchmark_case
from diffbench.sdk.session import RemoteTool, Session
from diffbench.sdk.verdicts import Verdict
from diffbench.v1.result_pb2 import BenchmarkCase
from diffbench.v1.tool_pb2 import Module

Input: TypeAlias = Mapping[str, Any]
Sizes: TypeAlias = Mapping[str, Any]
# A description, and the generator's arguments. These also identify the input, so renaming one
# breaks every stored series.
Workload: TypeAlias = tuple[str, Mapping[str, Any]]

OptionsT = TypeVar("OptionsT", bound=TimedOptions)


def define(session: Session, module: str) -> Iterator[tuple[RemoteTool, str]]:
    """The tools that have the module, each with its handle."""
    for tool in session.tools:
        if not session.stopping.is_set():
            answer = tool.define(Module(name=module))
            if not answer.failure:
                yield tool, answer.handle


class Benchmark(Eval[OptionsT]):
    """An eval that calls each function of one module on each of a list of inputs."""

    # The UUID of each function, in the order in which they are called.
    functions: ClassVar[Mapping[str, str]]
    # Replace it whenever `generate` would give another input for the same arguments.
    generator_id: ClassVar[str]
    generate: ClassVar[Callable[..., Input]]
    # What each function must return, in the same order. It shares no code with any tool.
    reference: ClassVar[Callable[[Input], Sequence[Expected]]]
    # By option, the values that apply where the user gives none.
    default_sizes: ClassVar[Sizes] = {}
    quick_sizes: ClassVar[Sizes] = {}

    def __init__(self, options: Mapping[str, Any]) -> None:
        super().__init__(options)
        preset = self.quick_sizes if self.options.quick else self.default_sizes
        given = {name: size for name in preset if (size := getattr(self.options, name))}
        self.workloads = dict(self.sized({**preset, **given}))
        if not given:
            self.workloads.update(self.probes())

    @abstractmethod
    def sized(self, sizes: Sizes) -> Iterable[Workload]:
        """GradBench's workloads at these sizes. Raises BadInput if one is too large."""

    def probes(self) -> Iterable[Workload]:
        """Small workloads that show faults which GradBench's hide. Any size flag drops them."""
        return ()

    def cases(self) -> Sequence[BenchmarkCase]:
        return [
            self._case(f, description) for description in self.workloads for f in self.functions
        ]

    def run(self, session: Session) -> None:
        tools = list(define(session, self.name))
        for description in self.workloads:
            if tools and not session.stopping.is_set():
                self._ask(session, tools, description)

    def _ask(
        self, session: Session, tools: Sequence[tuple[RemoteTool, str]], description: str
    ) -> None:
        """One round at a time, so that the eval is idle whenever a tool is timed."""
        options, kind = self.options, type(self)
        seconds = float(not options.quick) if options.min_seconds is None else options.min_seconds
        argument = {
            **kind.generate(**self.workloads[description]),
            "min_runs": options.min_runs,
            "min_seconds": seconds,
        }
        expected = cache(lambda: kind.reference(argument))
        for position, function in enumerate(self.functions):
            case = self._case(function, description)
            for tool, handle in tools:
                if session.stopping.is_set():
                    return
                answer = tool.evaluate(handle, function, argument, description=description)
                if answer.failure:
                    continue
                if options.no_validation:
                    session.analyse(answer.round_id, case, Verdict.UNDECIDED, "not validated")
                else:
                    verdict, message = judge(answer.output, expected()[position])
                    session.analyse(answer.round_id, case, verdict, message)

    def _case(self, function: str, description: str) -> BenchmarkCase:
        return benchmark_case(
            f"{self.name} {function} {description}",
            model_id=self.functions[function],
            input_id={"generator": self.generator_id, **self.workloads[description]},
            expected_output_id=self.id,
        )
