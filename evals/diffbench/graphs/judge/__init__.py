"""Says whether a tool's outputs are right, wrong, or not determined by the specification."""

from diffbench.graphs.judge.comparison import Expectation, Judgement
from diffbench.graphs.judge.judge import Judge, judge_node
from diffbench.graphs.judge.noise import Noise
from diffbench.graphs.judge.step import estimate_leaf, evaluate_node

__all__ = [
    "Expectation",
    "Judge",
    "Judgement",
    "Noise",
    "estimate_leaf",
    "evaluate_node",
    "judge_node",
]
