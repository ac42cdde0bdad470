"""Says whether a tool's outputs are right, wrong, or not determined by the specification."""

from diffbench.graphs.judge.blind import Agreement
from diffbench.graphs.judge.comparison import Expectation, Judgement, describe_gap, is_tensor
from diffbench.graphs.judge.derivatives import (
    DERIVATIVES,
    DerivativeJudge,
    GradientJudge,
    TangentJudge,
)
from diffbench.graphs.judge.evaluation import miswiring
from diffbench.graphs.judge.judge import Judge, judge_node
from diffbench.graphs.judge.noise import Noise
from diffbench.graphs.judge.step import estimate_leaf, evaluate_node

__all__ = [
    "DERIVATIVES",
    "Agreement",
    "DerivativeJudge",
    "Expectation",
    "GradientJudge",
    "Judge",
    "Judgement",
    "Noise",
    "TangentJudge",
    "describe_gap",
    "estimate_leaf",
    "evaluate_node",
    "is_tensor",
    "judge_node",
    "miswiring",
]
