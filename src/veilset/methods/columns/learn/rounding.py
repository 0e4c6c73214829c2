"""How a column's numbers are rounded and stored, and numbers that a release may store because they are nobody's own."""

import numpy as np

from veilset import limits
from veilset.methods.columns.release.states import MOST_DECIMALS, Lattice, Precision, rounded, significant

DECIMAL_STEPS = np.array([float(f"{lead}e{power}") for power in range(-MOST_DECIMALS, 13) for lead in (1, 5)])
TIME_STEPS = np.array([1, 1e3, 1e6, 60e6, 900e6, 3600e6, 86400e6])  # in microseconds, up to a day
EXACT_BELOW = 2.0**53  # whole numbers that a 64-bit float holds
SINGLE_ERROR = 2e-7  # relative: a little over the spacing of 32-bit floats
SHARE_ON_STEP = 0.995  # a few finer values, such as an imputed mean, do not undo a column's rounding
SHARE_ON_LATTICE = 0.9  # by chance, at most two values in three lie on a lattice that is tried
SAMPLE = 5_000


def is_multiple(values: np.ndarray, step: float) -> np.ndarray:
    """Whole steps are exact. Fractions may carry the error of a 32-bit float."""
    with np.errstate(over="ignore", invalid="ignore"):
        ratio = values / step
        allowed = 0 if step % 1 == 0 else np.minimum(np.abs(ratio) * SINGLE_ERROR, 0.01)
        is_near = np.abs(ratio - np.rint(ratio)) <= allowed
        if step % 1 == 0:
            return is_near
        nearest = (np.rint(ratio) * step).astype(np.float32)
        return is_near | (nearest == values.astype(np.float32)) & (np.abs(np.spacing(nearest)) < 0.9 * step)


def _is_rounded_to(values: np.ndarray, step: float) -> bool:
    """A 32-bit float that is too large to hold the step, as 200,000 is for cents, says nothing, unless most are."""
    with np.errstate(over="ignore", invalid="ignore"):
        singles = values.astype(np.float32)
        is_too_large = (singles == values) & (np.abs(np.spacing(singles)) >= 0.9 * step) & (step % 1 != 0)
    fits = is_multiple(values, step)
    if is_too_large.mean() <= 0.5:
        fits = fits[~is_too_large]
    return bool(fits.mean() >= SHARE_ON_STEP)


def steps_of(values: np.ndarray, is_date: bool) -> np.ndarray:
    """The step that the column is rounded to, then each coarser one. The first is 0 if it is not rounded."""
    steps = TIME_STEPS if is_date else DECIMAL_STEPS
    values = values[np.isfinite(values) & (values != 0)]
    if not len(values):
        return steps[steps >= 1]
    steps = steps[: np.searchsorted(steps, 2 * np.abs(values).max()) + 1]
    sample = values[:: len(values) // SAMPLE + 1]
    fitting = [step for step in steps if _is_rounded_to(sample, step)]
    if not fitting or np.abs(values).max() >= EXACT_BELOW * fitting[-1]:
        return np.append(0, steps[steps >= 1])
    multiples = np.unique(np.rint(values[is_multiple(values, fitting[-1])] / fitting[-1]).astype(np.int64))
    divisor = np.gcd.reduce(multiples) if len(multiples) > limits.FEWEST_IN_BIN else 1  # quarters, dozens
    finest = round(float(fitting[-1] * divisor), MOST_DECIMALS)
    return np.append(finest, steps[(steps > finest) & is_multiple(steps, finest)])


def step_shares(values: np.ndarray, steps: np.ndarray) -> dict[float, float]:
    """The share of `values` that were rounded to each step, as people round some amounts and not others.

    Of the values that land on one step, the share step / next step lies on the next one by chance. So the count that
    landed on a step is (multiples of it − multiples of the next) / (1 − that share), and what exceeds the count that
    came from finer steps was rounded to it. It must exceed that by three standard errors.
    """
    multiples = np.array([len(values), *(is_multiple(values, step).sum() for step in steps[1:]), 0])
    counts, by_chance = {}, 0.0
    for i, step in enumerate(steps):
        onward = step / steps[i + 1] if i + 1 < len(steps) else 0
        landed = (multiples[i] - multiples[i + 1]) / (1 - onward)
        if landed - by_chance >= max(limits.FEWEST_IN_BIN / 2, 3 * np.sqrt(by_chance)):
            counts[float(step)] = landed - by_chance
            by_chance = landed
        by_chance *= onward
    return {step: count / sum(counts.values()) for step, count in counts.items()} or {float(steps[0]): 1.0}


def periods_of(values: np.ndarray, step: float, is_date: bool) -> tuple[float, ...]:
    """Within which a column's values have a pattern of their own: the week and the day, or the unit of a price."""
    distinct = np.unique(values[np.isfinite(values)])
    if len(distinct) < limits.FEWEST_ROWS or not step:
        return ()
    spread = np.ptp(np.quantile(distinct, [0.25, 0.75]))
    if is_date:
        day = TIME_STEPS[-1]
        return tuple(period for period in (7 * day, day) if spread > period and (distinct % period).any())
    for period in DECIMAL_STEPS[::2][::-1]:  # the powers of ten, falling
        if 10 * step <= period < spread:
            endings, counts = np.unique(np.rint(distinct / step) % round(period / step), return_counts=True)
            if np.sort(counts[endings > 0])[-2:].sum() > len(distinct) / 2:  # two endings, such as .99 and .49
                return (float(period),)
    return ()


def _lattice_of(values: np.ndarray, step: float) -> Lattice | None:
    """For readings that were converted and then rounded, as quarter pounds to kilograms.

    Neighbouring values in the middle of the range lie one unit apart, up to rounding. Numbering them by that gives a
    line, value = origin + k × unit, whose constants are then shortened to those that give most values back exactly.
    """
    distinct, counts = np.unique(values, return_counts=True)
    repeated = distinct[counts >= 3]
    middle = repeated[len(repeated) // 8 : len(repeated) - len(repeated) // 8]
    if len(middle) < limits.FEWEST_SHARING:
        return None
    gaps = np.diff(middle)
    usual_gap = np.median(gaps)
    single_gaps = gaps[np.abs(gaps - usual_gap) <= 1.01 * step + 0.01 * usual_gap]
    if len(single_gaps) < len(gaps) / 2 or single_gaps.mean() < 1.5 * step:
        return None
    numbers = np.append(0, np.cumsum(np.rint(gaps / single_gaps.mean())))
    unit, origin = np.polyfit(numbers, middle, 1)
    from_zero = numbers + np.rint(origin / unit)
    lines = [(0.0, from_zero @ middle / (from_zero @ from_zero)), (origin % unit, unit)]
    lattices = [
        Lattice(origin=float(f"{origin:.{digits}g}"), unit=float(f"{unit:.{digits}g}"), step=step)
        for origin, unit in lines
        for digits in range(2, 13)
    ]
    shares = [counts @ np.isclose(lattice.nearest(distinct), distinct, SINGLE_ERROR, 0) for lattice in lattices]
    best = lattices[int(np.argmax(shares))]
    is_only_rounded = not best.origin and best.unit in DECIMAL_STEPS  # which `step_shares` describes better
    return best if max(shares) >= SHARE_ON_LATTICE * len(values) and not is_only_rounded else None


def precision_of(values: np.ndarray, step: float) -> Precision:
    """How a column of numbers was stored: the first way that gives all its values back as they are."""
    values = values[np.abs(values) < np.finfo(np.float32).max]
    lattice = None if periods_of(values, step, is_date=False) else _lattice_of(values, step)
    distinct = np.unique(values)[:: len(values) // SAMPLE + 1]
    is_as_typed = step and (rounded(distinct, step) == distinct).all()
    if is_as_typed and (significant(distinct, 7) == distinct).all():
        return Precision(lattice=lattice)
    ways = [Precision(single=True), Precision(single=True, digits="fewest")]
    ways += [Precision(single=True, digits=digits) for digits in range(8, 16)]
    if not step:
        ways += [Precision(digits=digits) for digits in range(6, 16)]
    is_evident = len(distinct) >= limits.FEWEST_SHARING
    way = next((way for way in ways if is_evident and (way.applied(distinct) == distinct).all()), Precision())
    return way.model_copy(update={"lattice": lattice})


def between(low: float, high: float) -> float:
    """The roundest number strictly between two neighbouring values."""
    middle = low / 2 + high / 2
    shortened = (float(f"{middle:.{digits}e}") for digits in range(17))
    return next((number for number in shortened if low < number < high), low)


def ends_of(ordered: np.ndarray) -> tuple[float, float]:
    """A range that holds nobody's own value: the means of the few lowest and of the few highest."""
    lowest, highest = ordered[: limits.FEWEST_IN_BIN], ordered[-limits.FEWEST_IN_BIN :]
    return float(lowest[0] + (lowest - lowest[0]).mean()), float(highest[-1] + (highest - highest[-1]).mean())
