"""Figures with as many digits as a reader needs, and no more."""

import math
import re

import numpy as np


def share(value: float) -> str:
    """In whole percent, but with a decimal near either end, so that "few" is not read as "none"."""
    if 0 < value < 0.0005:
        return "under 0.1%"
    is_near_an_end = 0 < value < 0.095 or 0.99 < value < 0.9995
    return f"{value:.1%}" if is_near_an_end else f"{value:.0%}"


def factor(value: float) -> str:
    """Rounded up, as a factor on standard errors is safer so."""
    return f"{math.ceil(round(100 * value, 1)) / 100:.2f}"


def decimals_for(step: float) -> int:
    """The decimals that give a difference of this size two digits."""
    return max(1 - math.floor(math.log10(step)), 0) if step > 0 else 3


def with_decimals(value: float, decimals: int) -> str:
    if abs(value) >= 1e12 or decimals > 12:
        return f"{value:.4g}"
    return f"{round(value, decimals) + 0.0:,.{decimals}f}"  # adding zero takes the sign from −0


def without_noise(text: str) -> str:
    """0.30000000000000004 becomes 0.3, and 62.47999954223633, which is 62.48 in 32 bits, becomes 62.48."""

    def shortest(match: re.Match[str]) -> str:
        value = float(match[0])
        with np.errstate(over="ignore"):
            single = np.float32(value)
        is_single = math.isclose(float(single), value, rel_tol=1e-11)
        return np.format_float_positional(single if is_single else float(f"{value:.12g}"), trim="-")

    return re.sub(r"(?<![\w.])\d+\.\d{8,}(?![\w.])", shortest, text)
