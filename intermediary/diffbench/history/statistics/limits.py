"""What counts as a change. Sizes are logarithms of ratios."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import stats

# The chance of any false alarm among all the series of one call.
ALPHA = 0.01
# A series is too noisy if a change of this size could pass unseen.
RESOLUTION = math.log(1.10)
# A shared host runs up to 40% slower for minutes on end, with no sign of it in the samples.
# The rest is for a series' own noise on top of that.
HOST = math.log(1.6)
# No series is taken to be quieter than this, though its runs may agree by luck or to the byte.
LEAST_NOISE = 0.004
# How far the level may drift between two neighbouring groups of runs.
DRIFT = 0.005


def significance_level(chances: Sequence[float]) -> float:
    """Benjamini and Hochberg's limit for each of many p-values: the more pass, the higher."""
    if not chances:
        return ALPHA
    passing = np.count_nonzero(stats.false_discovery_control(np.array(chances, float)) <= ALPHA)
    return ALPHA * max(int(passing), 1) / len(chances)
