"""What a backend declares. One instance describes it in the service, another works in a zygote."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

if TYPE_CHECKING:
    import onnx

    from diffbench.backends.job import Job
    from diffbench.sdk.tool import Tool

Settings = Mapping[str, str]
# Takes inputs by name, in the graph's order, and returns the outputs in theirs.
Runner = Callable[[dict[str, Any]], list[Any]]
# Takes inputs as a Runner does, and cotangents or tangents by name.
Derivative = Callable[[dict[str, Any], dict[str, Any]], list[Any]]


class Setting(NamedTuple):
    name: str
    description: str
    # Empty if the value is free text.
    choices: tuple[str, ...] = ()
    default: str = ""


DISABLE = Setting("disable", 'Optimizer passes to switch off, joined by "+".')

# The first rows of a refusal table: the ways in which plain English says no.
PLAIN_REFUSALS = (
    r"(?i:not (?:\w+ )?(?:supported|implemented)|unsupported|does(?: not|n't) support)",
    r"(?i:only support|supports only|supported only|\bonly [^\n]*(?:is|are) supported)",
)


def disabled_passes(settings: Settings) -> list[str]:
    names = settings.get(DISABLE.name)
    return names.split("+") if names else []


class Compiler(ABC):
    """A subclass's module imports only the standard library until `load` is called."""

    name: ClassVar[str]
    # A random UUID that never changes.
    id: ClassVar[str]
    # The top-level packages that hold the compiler's code.
    packages: ClassVar[tuple[str, ...]]
    # The extra of diffbench that installs it, unless the base install does.
    extra: ClassVar[str] = ""
    # Laid over the user's environment before the interpreter starts.
    environment: ClassVar[Settings] = {}
    settings: ClassVar[tuple[Setting, ...]] = ()
    passes: ClassVar[tuple[str, ...]] = ()
    approximating_passes: ClassVar[tuple[str, ...]] = ()
    plainest: ClassVar[Settings] = {}
    # Regular expressions that find a clean refusal in "ExceptionType: message".
    refusals: ClassVar[tuple[str, ...]] = ()

    def __init__(self, device: str) -> None:
        self.device = device

    @classmethod
    def open(cls, launch_options: Settings) -> Tool:
        from diffbench.backends.processes import Zygote

        # The compiler's import is the slow part, so it runs beside the rest of ours.
        zygote = Zygote.launch(cls, launch_options)
        from diffbench.backends.supervisor import Supervisor

        return Supervisor.around(zygote)

    @classmethod
    def refusal_pattern(cls) -> str:
        """Python's own "unsupported operand type" is a compiler's slip, and no refusal."""
        refusals = "|".join(f"(?:{refusal})" for refusal in cls.refusals) or "(?!)"
        return rf"\A(?!(?s:.*)unsupported operand type)(?s:.*?)(?:{refusals})"

    @classmethod
    def derivatives(cls) -> list[str]:
        """Those of "gradient" and "tangent" that the subclass implements."""
        names = ("gradient", "tangent")
        return [name for name in names if getattr(cls, name) is not getattr(Compiler, name)]

    def alternatives(self, settings: Settings) -> list[Settings]:
        return []

    def gains_by_screening(self, settings: Settings) -> bool:
        """Whether to offer the screening overlay to a caller with these settings."""
        return True

    @abstractmethod
    def reproducer(self, settings: Settings) -> str:
        """Python that imports the compiler and defines `run(model, feeds)`.

        For the derivatives that it has, also `gradient(model, inputs, cotangents, wrt)` and
        `tangent(model, inputs, tangents, of)`.
        """

    def model_reproducer(
        self, settings: Settings, model: onnx.ModelProto, feeds: dict[str, Any]
    ) -> str:
        """A reproducer for this case only, or "" for the general one. `feeds` are unchecked."""
        return ""

    # The remaining methods run in the zygote or a worker.

    @abstractmethod
    def load(self) -> str:
        """Imports the compiler and returns its version."""

    def warm_up(self) -> None:  # noqa: B027
        """Pays first-use costs once for all workers. Threads and GPUs do not survive a fork."""

    def screening(self) -> Settings:
        """The screening overlay, if it works with the release that was loaded."""
        return {}

    def has_cuda(self) -> bool:
        """Runs in a process of its own."""
        return False

    @abstractmethod
    def build(self, job: Job) -> Runner:
        """Compiles a model. Only what fails inside `job.stage` is held against the compiler."""

    def gradient(self, job: Job, wrt: list[str], of: list[str]) -> Derivative:
        """Maps cotangents of the outputs `of` to the gradient of each input in `wrt`.

        `build` may not have been called. The stages are "import", "differentiate" and "gradient".
        """
        raise NotImplementedError

    def tangent(self, job: Job, wrt: list[str], of: list[str]) -> Derivative:
        """Maps tangents of the inputs `wrt` to the tangent of each output in `of`.

        `build` may not have been called. The stages are "import", "differentiate" and "tangent".
        """
        raise NotImplementedError

    def origin(self, error: BaseException) -> str:
        """The place that failed, for a compiler whose messages know better than the traceback."""
        return ""

    def node(self, error: BaseException, job: Job) -> str:
        """The name of the node that failed, or else of its first output."""
        return ""
