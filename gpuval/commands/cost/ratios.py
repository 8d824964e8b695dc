"""Works out a ratio and its spread from pairs of times. Nothing here touches a device."""

from collections.abc import Sequence
from itertools import accumulate
from math import comb
from statistics import median

from gpuval.results.cures import Cost

Pair = tuple[float, float]  # nanoseconds of the original and of the rewrite, taken back to back

RISK = 0.01  # that the true median lies outside the interval
# Two copies of one module differ this much, by where their code and buffers happen to lie. Repeating does not show it.
LEAST_EFFECT = 1.05


def not_measured(why: str) -> Cost:
    return Cost(text=f"not measured: {why}")


def cost_from(pairs: Sequence[Pair], remark: str = "") -> Cost:
    """Return the median of the pairs' ratios, with the sign test's interval, which assumes nothing about the noise."""
    ratios = sorted(new / old for old, new in pairs if old > 0 and new > 0)
    if 2 * len(ratios) <= len(pairs) or not (rank := _find_bounding_rank(len(ratios))):
        return not_measured("the device's clock showed too few of the runs")
    ratio, low, high = median(ratios), ratios[rank - 1], ratios[-rank]
    significant = low > LEAST_EFFECT or high < 1 / LEAST_EFFECT
    spread = f"{_show_ratio(low)} to {_show_ratio(high)}"
    said = f"cannot be told from noise ({spread} times the original's time)"
    if significant:
        said = f"{_show_ratio(ratio)} times the original's time ({spread})"
    return Cost(ratio=ratio, low=low, high=high, significant=significant, text="; ".join(filter(None, (said, remark))))


def _find_bounding_rank(count: int) -> int:
    """Return which of `count` sorted values, counted from each end, bounds the median. Return 0 for too few."""
    tails = accumulate(comb(count, below) for below in range(count))
    return sum(2 * tail <= RISK * 2**count for tail in tails)


def _show_ratio(ratio: float) -> str:
    if ratio >= 10:
        return f"{ratio:.1f}"
    return f"{ratio:.2f}" if ratio >= 0.1 else f"{ratio:.3f}"
