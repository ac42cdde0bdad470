"""The figures of "GenDice: Efficient Test Generation for Deep Learning Compilers".

They are quoted from the README of github.com/GenDiceDeveloper/GenDice, for runs of 15 minutes.
"""

from collections.abc import Mapping

from msgspec.structs import replace

from diffbench.graphs.experiments.plan import PAPER_RECIPE
from diffbench.graphs.metrics.tables import METRICS
from diffbench.graphs.recipe import Recipe

CREDIT = "Columns marked paper quote GenDice's authors, whose runs took 15 minutes each."

# Strategy, fewest and most nodes, pick rate, models; then the metrics, in the order of METRICS.
_FIGURES = """
dice 1 30 .95 40819
    1 1 11.2652 .9929 2830.848 15.49442 12.6814 13.2941 5.4114 25.7758 4.2735 2.7062
random 1 30 .95 525.6
    .987 .9752 2.5739 .2142 22.7739 2.1626 2.0856 1.0141 1.2147 2.5457 1.7097 1.517
incremental 1 30 .95 6593.4
    .9609 .9461 3.1956 .5738 81.187 15.5018 11.3909 2.5397 6.2904 14.3949 2.0959 1.0964
dice 1 30 .5 37115
    1 1 7.8043 .9929 2732.63 15.5131 12.6935 6.469 11.036 20.7253 2.926 1.5696
dice 1 30 .8 39281
    1 1 10.2522 .9929 2800.143 15.5041 12.6854 10.8292 7.3798 22.789 3.7996 2.2499
dice 1 30 .9 39529.6
    1 1 10.8522 .9929 2797.665 15.4946 12.6754 12.4428 6.0827 24.5259 4.1091 2.544
dice 1 30 .98 40098.2
    1 1 11.3174 .9929 2785.157 15.4731 12.6619 13.7868 5.0267 26.4883 4.3686 2.8046
dice 1 30 .99 40067.6
    1 1 11.4652 .9929 2783.222 15.4972 12.6876 13.9863 4.8915 26.8589 4.4075 2.8423
dice 10 10 .95 42223.4
    1 1 9.6957 .9929 2315.3652 10 9.0788 7.3817 4.0571 14.2139 3.7878 2.49572
random 10 10 .95 63.6
    .9652 .9526 2.8739 .2099 14.6 10 9.0094 8.4471 2.4145 12.748 4.2524 2.7993
incremental 10 10 .95 9263.8
    .9609 .9531 3.0217 .5864 78.8391 10 8.5968 1.5323 5.2717 9.6858 1.9519 1.1099
dice 100 100 .95 11099
    1 1 13.7391 .9929 3577.548 100 40.8964 105.8384 22.5433 269.4645 8.8227 4.7611
random 100 100 .95 0
    0 0 0 0 0 0 0 0 0 0 0 0
incremental 100 100 .95 998.8
    .9565 .9104 3.2913 .53846 77.28694 100 28.54542 18.02338 18.32588 86.66808 3.39168 1.22058
"""


def published(recipe: Recipe) -> Mapping[str, float] | None:
    """The metrics and "models", if the paper ran these very settings."""
    for row in _FIGURES.replace("\n    ", " ").strip().splitlines():
        strategy, least, most, rate, *values = row.split()
        theirs = replace(PAPER_RECIPE, strategy=strategy, seed=recipe.seed, pick_rate=float(rate))
        if replace(theirs, min_nodes=int(least), max_nodes=int(most)) == recipe:
            return dict(zip(("models", *METRICS), map(float, values), strict=True))
    return None
