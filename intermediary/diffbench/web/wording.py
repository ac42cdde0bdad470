"""Figures and states as pages put them."""

import math
from datetime import datetime

from diffbench.history import moments
from diffbench.sdk.verdicts import Verdict

_TONES = {
    ("good", "✓"): ("ok", "success", "fixed"),
    ("good", "▼"): ("faster", "smaller"),
    ("bad", "▲"): ("slower", "larger"),
    ("bad", "✕"): (
        *(verdict.value for verdict in Verdict if verdict.accuses),
        *("failure", "invalid", "failing", "newly-wrong", "broken", "new-finding"),
    ),
    ("warn", "?"): ("undecided", "too-noisy"),
    ("warn", "!"): ("abandoned", "interrupt", "still-failing"),
    ("warn", "▶"): ("running",),
}
_TONE_OF = {word: tone for tone, words in _TONES.items() for word in words}
# A time takes the next shade from each of these multiples of the best.
SHADES = (1.1, 1.5, 2.5, 5, 20)


def tone(word: str) -> tuple[str, str]:
    """A class of the style sheet, and a sign that says the same without colour."""
    return _TONE_OF.get(word, ("plain", "\N{EN DASH}"))


def verdict_word(number: int) -> str:
    """Another package's eval may leave a finding's verdict out."""
    return next((verdict.value for verdict in Verdict if verdict.wire == number), "no verdict")


def shade(multiple: float) -> str:
    return f"speed s{sum(multiple >= bound for bound in SHADES)}"


def times(ratio: float) -> str:
    text = f"{ratio:.3g}" if ratio < 100 else f"{ratio:,.0f}"
    return text + "\N{MULTIPLICATION SIGN}"


def figure(number: float) -> str:
    return f"{number:,.0f}"


def short_figure(number: float) -> str:
    thousands = int(math.log10(max(number, 1)) / 3 + 1e-9)
    if thousands > 4:
        return f"{number:.3g}"
    return f"{number / 1000**thousands:.3g}{' kMGT'[thousands]}".rstrip()


def clock(seconds: float) -> str:
    minutes, seconds = divmod(max(round(seconds), 0), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


def when(moment: datetime | str) -> str:
    return f"{moments.parse(moment) if isinstance(moment, str) else moment:%Y-%m-%d %H:%M}"
