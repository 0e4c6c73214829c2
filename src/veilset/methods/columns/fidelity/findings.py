"""How the coefficients of random regressions differ between a table and its release."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr

from veilset.audit.fidelity import Findings
from veilset.methods.columns.fidelity.estimates import Z
from veilset.methods.columns.fidelity.random_regressions import Fit, Moments, RandomRegressions

CLEAR, NULL = 4, 2  # a finding's distance from zero, in standard errors
FEWEST_PAIRS = 3  # of columns, behind a share of findings. Fewer give None, and not noise
MOST_WIDENING = 100.0


@dataclass(frozen=True)
class TrueFindings:
    """The regressions that the true table can run, and their coefficients end to end."""

    regressions: RandomRegressions
    usable: list[int]  # among the models
    coefficients: np.ndarray
    errors: np.ndarray
    pairs: np.ndarray  # for each coefficient, a number for its pair of columns, which many regressions may share

    @classmethod
    def of(cls, true: Moments) -> Self:
        fits = {i: fit for i, fit in enumerate(true.fits()) if fit and not fit.is_identity and fit.errors.all()}
        models, terms = [true.regressions.models[i] for i in fits], true.regressions.terms
        return cls(
            true.regressions,
            usable=list(fits),
            coefficients=_end_to_end([fit.coefficients for fit in fits.values()]),
            errors=_end_to_end([fit.errors for fit in fits.values()]),
            pairs=_end_to_end([terms.pairs(model.outcome, model.predictors[1:]) for model in models]),
        )

    @property
    def clear(self) -> np.ndarray:
        return np.abs(self.coefficients) > CLEAR * self.errors

    def are_enough(self, chosen: np.ndarray) -> bool:
        """A table of a few columns has few pairs at all, and a share of those is exact."""
        fewest = min(FEWEST_PAIRS, len(self.regressions.terms.columns) - 1)
        return len(np.unique(self.pairs[chosen])) >= max(fewest, 1)

    def compared_with(self, release: Moments) -> Findings:
        if not self.usable:
            return Findings(regressions=0, overlap=None, lost=None, invented=None)
        old, old_errors = self.coefficients, self.errors
        new, new_errors = self._released(list(release.fits()))
        clear, null = self.clear, np.abs(old) < NULL * old_errors
        is_invented = np.abs(new) > CLEAR * new_errors
        moved, widths = (new - old) / old_errors, new_errors / old_errors
        return Findings(
            regressions=len(self.usable),
            overlap=overlap(old, old_errors, new, new_errors),
            lost=float(np.mean(new[clear] / old[clear] < 0.5)) if self.are_enough(clear) else None,
            invented=float(np.mean(is_invented[null])) if self.are_enough(null) else None,
            coverage=coverage(moved, widths),
            widening=widening(moved, widths),
        )

    def _released(self, fits: Sequence[Fit | None]) -> tuple[np.ndarray, np.ndarray]:
        """A regression that the release cannot run finds nothing: zeros, with the true standard errors."""
        coefficients, errors, start = np.zeros_like(self.coefficients), self.errors.copy(), 0
        for i in self.usable:
            span = slice(start, start + len(self.regressions.models[i].predictors) - 1)
            if (fit := fits[i]) and fit.errors.all():
                coefficients[span], errors[span] = fit.coefficients, fit.errors
            start = span.stop
        return coefficients, errors


def _end_to_end(parts: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate(parts) if parts else np.zeros(0)


def overlap(old: np.ndarray, old_errors: np.ndarray, new: np.ndarray, new_errors: np.ndarray) -> float:
    """The length that two 95% intervals share, as a mean share of their own lengths (Karr et al., 2006)."""
    shared = np.minimum(old + Z * old_errors, new + Z * new_errors) - np.maximum(
        old - Z * old_errors, new - Z * new_errors
    )
    return float(np.mean(shared.clip(0) * (1 / old_errors + 1 / new_errors) / (4 * Z)))


def coverage(moved: np.ndarray, widths: np.ndarray) -> float:
    """How often a 95% interval from the release holds the population's coefficient.

    All is in units of the true table's standard error. That table misses the population by a standard normal error,
    and the release adds `moved` to it. An interval of ± 1.96 × `widths` then holds the population's value with chance

        Φ(1.96 × width − moved) − Φ(−1.96 × width − moved)
    """
    return float(np.mean(ndtr(Z * widths - moved) - ndtr(-Z * widths - moved)))


def widening(moved: np.ndarray, widths: np.ndarray) -> float:
    """The smallest factor on the release's standard errors, and at least 1, that brings `coverage` to 95%."""

    def shortfall(factor: float) -> float:
        return 0.95 - coverage(moved, factor * widths)

    if shortfall(1) <= 0:
        return 1.0
    return MOST_WIDENING if shortfall(MOST_WIDENING) > 0 else float(brentq(shortfall, 1, MOST_WIDENING, xtol=1e-4))
