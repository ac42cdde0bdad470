"""ONNX Runtime."""

from __future__ import annotations

import re
import time
from typing import TYPE_CHECKING, Any, ClassVar

from diffbench.backends import origins
from diffbench.backends.compiler import (
    DISABLE,
    PLAIN_REFUSALS,
    Compiler,
    Runner,
    Setting,
    Settings,
    disabled_passes,
)

if TYPE_CHECKING:
    from diffbench.backends.job import Job

_LEVELS = {
    "off": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}

# Rewrite rules, transformers, and last the passes that mostly just expose a pattern to another.
# The two transformers that only apply the rules are left out, so that a rule gets the blame.
_PASSES = """
    UnsqueezeElimination ExpandElimination CastChainElimination PreShapeNodeElimination DivMulFusion
    FuseReluClip GemmSumFusion GemmTransposeFusion NotWhereFusion ConvAddFusion ConvMulFusion
    ConvBNFusion Pad_Fusion MatMul_BatchNormalization_Fusion LabelEncoderFusion ClipQuantRewrite
    ReluQuantRewrite

    EnsureUniqueDQForNodeUnit DoubleQDQPairsRemover MatMulAddFusion ReshapeFusion
    SliceConcatToSpaceToDepthFusion GeluFusionL1 LayerNormFusionL1 QDQPropagationTransformer
    WeightBiasQuantization WhereDummyDq TransposeOptimizer TransposeOptimizer_CPUExecutionProvider
    QDQS8ToU8Transformer QDQSelectorActionTransformer GemmActivationFusion
    MatMulIntegerToFloatFusion DynamicQuantizeMatMulFusion ConvActivationFusion GeluFusionL2
    LayerNormFusionL2 SimplifiedLayerNormFusion AttentionFusion EmbedLayerNormFusion
    GatherSliceToSplitFusion GatherToSliceFusion MatmulTransposeFusion BiasGeluFusion
    GroupQueryAttentionFusion SkipLayerNormFusion BiasSkipLayerNormFusion FastGeluFusion
    QuickGeluFusion SwiGluFusion BiasSoftmaxFusion BiasDropoutFusion MatMulScaleFusion
    MatMulActivationFusion MatMulNBitsFusion GroupQueryAttentionPreNormFusion
    QDQFinalCleanupTransformer NchwcTransformer NhwcTransformer ConvAddActivationFusion

    EliminateIdentity EliminateSlice EliminateDropout CastElimination NoopElimination
    CommonSubexpressionElimination ConstantSharing ConstantFolding
"""

_REFUSALS = (
    *PLAIN_REFUSALS,
    # No kernel for this operator, type and opset.
    r"NOT_IMPLEMENTED",
    r"is not a registered function/op|No Op registered for|is deprecated in domain_version",
    r"is not currently registered or supported",
    r"Attribute \w+ is only used for",
    # The machine lacks it.
    r"Failed to construct locale",
    r"is under development and support for this is limited",
    r"fallback to CPU EP has been explicitly disabled",
)

# An exception gives a path and a signature; a status gives a file's and a function's bare names.
_PLACE = re.compile(r"(\S*/\w+\.(?:cc|cpp|cu|h)):\d+ (.+)|(\w+\.(?:cc|cpp|cu|h)):\d+ (\w+)")
_NODE = re.compile(r"(?:Name:|node with name |\(node:)'([^']*)'|[Nn]ode \(([^)]*)\)|Node:(\S*)")
# Failing a second time, only to learn a node's name, must not turn an error into a timeout.
_MAX_RETRY_SECONDS = 0.2

_REPRODUCER = """\
import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime as ort


def run(model, feeds):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.{level}
    options.intra_op_num_threads = 1{entries}
    session = ort.InferenceSession(
        model.SerializeToString(), options, providers=["{provider}"]{disabled}
    )
    return session.run(None, feeds)
"""


class OnnxRuntime(Compiler):
    name = "onnxruntime"
    id = "b87774b0-f5b9-4861-b1f7-ee8ed644685d"
    packages = ("onnxruntime",)
    environment: ClassVar[Settings] = {
        "ORT_DISABLE_TELEMETRY": "1",
        # Session options that a model carries could name paths.
        "ORT_LOAD_CONFIG_FROM_MODEL": "0",
    }
    settings: ClassVar[tuple[Setting, ...]] = (
        Setting("opt", "The graph optimization level.", tuple(_LEVELS), "all"),
        DISABLE,
    )
    passes = tuple(_PASSES.split())
    # It drops one of two roundings, and has a session option that switches it off.
    approximating_passes = ("DoubleQDQPairsRemover",)
    plainest: ClassVar[Settings] = {"opt": "off"}
    refusals = _REFUSALS

    def __init__(self, device: str) -> None:
        super().__init__(device)
        self._provider = "CUDAExecutionProvider" if device == "cuda" else "CPUExecutionProvider"
        self._entries = {"session.disable_cpu_ep_fallback": "1"} if device == "cuda" else {}

    def reproducer(self, settings: Settings) -> str:
        disabled = disabled_passes(settings)
        return _REPRODUCER.format(
            level=_LEVELS[settings["opt"]],
            entries="".join(
                f'\n    options.add_session_config_entry("{key}", "{value}")'
                for key, value in self._entries.items()
            ),
            provider=self._provider,
            disabled=f",\n        disabled_optimizers={disabled}," if disabled else "",
        )

    def load(self) -> str:
        import onnxruntime

        return str(onnxruntime.__version__)

    def warm_up(self) -> None:
        from diffbench.backends.job import Job

        OnnxRuntime("cpu").build(Job.sample({"opt": "all"}))

    def has_cuda(self) -> bool:
        from diffbench.backends.job import Job

        job = Job.sample({"opt": "off"})
        return self._provider in self._session(job, job.serialized).get_providers()

    def build(self, job: Job) -> Runner:
        from diffbench.backends import ort_values

        # One call reads, optimizes and plans the model, so there is no stage "import".
        with job.stage("compile"):
            session = self._session(job, job.serialized)
        job.overridable = {value.name for value in session.get_overridable_initializers()}
        return lambda feeds: ort_values.run(session, feeds, job)

    def origin(self, error: BaseException) -> str:
        places = _PLACE.findall(str(error))
        return origins.of_cpp(*filter(None, places[-1])) if places else ""

    def node(self, error: BaseException, job: Job) -> str:
        message = str(error)
        is_quick = time.process_time() - job.started < _MAX_RETRY_SECONDS
        if is_quick and any("" in match.groups() for match in _NODE.finditer(message)):
            message = self._message_with_names(job)
        return job.node_in(message, _NODE)

    def _message_with_names(self, job: Job) -> str:
        """Fails again with every node named. The verdict stays that of the model as it came."""
        from diffbench.backends.job import StageFailed, node_label

        for node in job.model.graph.node:
            node.name = node_label(node)
        try:
            with job.stage("compile" if job.feeds is None else "run", timed=False):
                session = self._session(job, job.model.SerializeToString())
                if job.feeds is not None:
                    session.run(None, job.feeds)
        except StageFailed as failed:
            return str(failed.error)
        return ""

    def _session(self, job: Job, serialized: bytes) -> Any:
        import onnxruntime as ort

        options = ort.SessionOptions()
        level = _LEVELS[job.settings["opt"]]
        options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, level)
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        entries = {
            "session.load_model_format": "ONNX",
            "session.model_external_initializers_file_folder_path": job.data_directory,
            **self._entries,
        }
        for key, value in entries.items():
            options.add_session_config_entry(key, value)
        return ort.InferenceSession(
            serialized,
            options,
            providers=[self._provider],
            disabled_optimizers=disabled_passes(job.settings),
            enable_fallback=False,
        )
