"""What counts as a change, in logarithms. `comparison` and `changes` share these."""

import math

# The chance of any false alarm among all the series of one call.
ALPHA = 0.01
# A smaller change raises no alarm, however certain. Code layout alone moves timings this much.
LEAST_EFFECT = math.log(1.05)
# A series is too noisy if a change of this size could pass unseen.
RESOLUTION = math.log(1.10)
# A shared host runs up to 40% slower for minutes on end, with no sign of it in the samples.
HOST = math.log(1.5)
# No series is taken to be quieter than this, though its runs may agree by luck or to the byte.
LEAST_NOISE = 0.004
