"""What is left of a finding whose outcome veilset never saw, and that a researcher joins to the release by id."""

import numpy as np

from veilset import limits
from veilset.methods.columns.fidelity.findings import CLEAR, TrueFindings
from veilset.methods.columns.fidelity.tables import Table
from veilset.methods.columns.fidelity.terms import entered

MOST_ROWS = 30_000
OUTCOMES = 20  # made up for each regression
NOISE = 3.0  # the variance of such an outcome that the table does not explain, beside 1 that it does. Not tuned
STRONGEST = 0.1  # this share of the coefficients counts as clear, however few the rows are


def joined_sizes(findings: TrueFindings, true: Table, release: Table) -> np.ndarray:
    """For many clear findings about made-up outcomes, the share of their size that is left on the release.

    The altering reads only the table's cells. So a joined outcome z is tied to the released cells only through
    E[z | true cells], and that function decides what a join keeps. A column of the table would flatter the release in
    z's place, as the release was made to keep that column's relations. So z is a random weighted sum aᵀx of all true
    terms x. On the predictors P of a random regression, its coefficients are

        before = (Σ x_P x_Pᵀ)⁻¹ (Σ x_P xᵀ) a        after = (Σ r_P r_Pᵀ)⁻¹ (Σ r_P xᵀ) a

    where r holds the released terms. A size is after / before. Blank numbers count as their column's mean.
    """
    rng = np.random.default_rng(0)
    rows = rng.permutation(true.cells.height)[:MOST_ROWS]
    terms, weights = findings.regressions.terms, true.weights[rows].clip(0)
    root_weights = np.sqrt(weights / weights.sum())
    old, new = (np.nan_to_num(terms.matrix(table.take(rows))) * root_weights for table in (true, release))
    old_gram, new_gram, crossed = old @ old.T, new @ new.T, new @ old.T

    before, after, errors = [], [], []
    for model in (findings.regressions.models[i] for i in findings.usable):
        outcomes = rng.normal(size=(terms.count, OUTCOMES))
        outcomes[0] = 0  # the intercept
        outcomes /= np.sqrt((outcomes * (old_gram @ outcomes)).sum(axis=0))
        predictors, block = model.predictors, np.ix_(model.predictors, model.predictors)
        inverse = np.linalg.pinv(old_gram[block])
        before.append((inverse @ old_gram[predictors] @ outcomes)[1:])
        after.append((np.linalg.pinv(new_gram[block]) @ crossed[predictors] @ outcomes)[1:])
        errors.append(np.sqrt(NOISE * np.diag(inverse)[1:, None] / true.cells.height))
    true_coefficients, released_coefficients = np.vstack(before), np.vstack(after)
    strengths = np.abs(true_coefficients) / np.vstack(errors)
    clear = strengths >= min(CLEAR, np.quantile(strengths, 1 - STRONGEST))
    return released_coefficients[clear] / true_coefficients[clear]


def reliability(name: str, true: Table, release: Table) -> float | None:
    """The share of its size that a joined outcome's dependence on this one column keeps.

    If z = β x + noise, the slope of z on the released x̃ is β × cov(x, x̃) / var(x̃): the reliability ratio of the theory
    of measurement error. For categories, covariances and variances are summed over the indicators.
    """
    column = entered(true.cells[name], limits.FEWEST_SHARING)
    if column is None:
        return None
    old, new = column.values(true.cells[name]), column.values(release.cells[name])
    rows = np.isfinite(old[0] + new[0]) & (true.weights > 0)
    if not rows.any():
        return None
    old, new, weights = old[:, rows], new[:, rows], true.weights[rows] / true.weights[rows].sum()
    centred = new - (new @ weights)[:, None]
    variance = (centred**2 @ weights).sum()
    covariance = ((old - (old @ weights)[:, None]) * centred @ weights).sum()
    return float(covariance / variance) if variance > 0 else None
