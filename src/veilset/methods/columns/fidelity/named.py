"""The regressions that the owner names with `--analysis`."""

import warnings

import numpy as np
import polars as pl
from formulaic import ModelMatrices
from formulaic.errors import FormulaicError

from veilset import limits
from veilset.audit.fidelity import Coefficient, Regression, Term
from veilset.errors import InputError
from veilset.methods.columns.fidelity.estimates import Design, Estimates, Z, predicted, regress
from veilset.methods.columns.fidelity.formulas import CheckedFormula
from veilset.methods.columns.fidelity.tables import Table

INTERCEPT = "Intercept"


class NamedModel:
    """A formula, fitted on the true table: logistic where its outcome has two values, and otherwise linear.

    Categories, centres and knots are those of the true table, so each term means the same in any release of it.
    Raises `InputError` where the formula is not allowed or cannot be fitted.
    """

    def __init__(self, formula: str, true: Table, design: Design | None = None) -> None:
        self.formula = formula
        try:
            self._fit(true, design)
        except Exception as error:  # for a formula that makes no sense, formulaic raises errors of all kinds
            cause = str(error).partition("\n")[0].rstrip(".")
            cause = self._checked.as_written(cause) if hasattr(self, "_checked") else cause
            raise InputError(f"--analysis '{formula}' cannot be run: {cause}.") from error

    def _fit(self, true: Table, design: Design | None) -> None:
        self._checked = CheckedFormula(self.formula, true.cells.columns)
        self.columns = list(self._checked.columns)
        complete = true.cells[self.columns].drop_nulls()
        self._categories = {cells.name: cells.unique() for cells in complete if not cells.dtype.is_float()}
        if complete.height < limits.FEWEST_ROWS:
            raise InputError(f"fewer than {limits.FEWEST_ROWS} rows have a value in all of its columns")
        if self._checked.largest_term(complete) > 2 * limits.COEFFICIENTS:
            raise InputError(f"it has too many categories. A model can have {limits.COEFFICIENTS} coefficients")
        sparse = self._evaluated(self._checked.formula, true, output="sparse")[1]
        self._spec = sparse.model_spec
        self.names = [self._checked.as_written(name) for name in self._spec.rhs.column_names]
        if not 0 < len(self.names) <= limits.COEFFICIENTS:
            raise InputError(f"it has {len(self.names):,} coefficients, and a model can have {limits.COEFFICIENTS}")
        self._read_outcome(sparse)
        estimates = self.estimates(true, design)
        if estimates is None:
            raise InputError("it has too few complete rows, or its terms fix each other")
        self.true = estimates

    def _read_outcome(self, matrices: ModelMatrices) -> None:
        """Of two numbers the higher is modelled, and of two categories the last in the alphabet."""
        outcomes, names = matrices.lhs, self._spec.lhs.column_names
        are_two_categories = len(names) == 2 and len(self._spec.lhs.formula) == 1 and (outcomes.sum(axis=1) == 1).all()
        if len(names) != 1 and not are_two_categories:
            raise InputError("its outcome must be one number, or have two categories, as I(job == 'nurse') has")
        values = np.unique(outcomes.toarray()[:, -1].astype(float))
        if len(values) < 2:
            raise InputError("its outcome is the same in all complete rows")
        self.is_logistic, self._modelled_value = len(values) == 2, values[-1]
        factor = str(self._spec.lhs.formula[0])
        outcome = self._checked.as_written(factor)
        level = names[-1].removeprefix(factor)[1:-1] if are_two_categories else f"{values[-1]:.12g}"
        is_condition = outcome.startswith("I(") and any(sign in outcome for sign in "<=>")
        self.modelled = (outcome[2:-1] if is_condition else f"{outcome} = {level}") if self.is_logistic else None

    def _evaluated(self, formula: object, table: Table, **options: str) -> tuple[np.ndarray, ModelMatrices]:
        """The rows that have all of the formula's columns, and their matrices, which hold NaN for a log of −1.

        Blanks are left out first: `center` would spread one over its column, and `job == 'nurse'` would call it false.
        """
        cells = table.cells[self.columns]
        usable = [
            column.is_in(self._categories[column.name].implode()).fill_null(False)
            if column.name in self._categories
            else column.is_not_null()
            for column in cells
        ]
        rows = np.flatnonzero(pl.DataFrame(usable).to_numpy().all(axis=1))
        frame = cells[rows].rename(self._checked.columns).to_pandas()
        with warnings.catch_warnings(action="ignore"):
            matrices = formula.get_model_matrix(frame, context=self._checked.texts, na_action="ignore", **options)  # type: ignore[attr-defined]
        return rows, matrices

    def matrices(self, table: Table) -> tuple[np.ndarray, np.ndarray]:
        """The terms (rows × `names`) and the outcome of every row. Both are NaN in an incomplete row."""
        both = np.full((table.cells.height, len(self.names) + 1), np.nan)
        try:
            rows, matrices = self._evaluated(self._spec, table)
        except (FormulaicError, ValueError):  # such as a release without a complete row
            return both[:, :-1], both[:, -1]
        both[rows, :-1] = matrices.rhs.toarray()
        both[rows, -1] = matrices.lhs.toarray()[:, -1]
        incomplete = ~np.isfinite(both).all(axis=1)
        if self.is_logistic:
            both[:, -1] = both[:, -1] == self._modelled_value
        both[incomplete] = np.nan
        return both[:, :-1], both[:, -1]

    def terms_and_residual(self, table: Table) -> np.ndarray:
        """Rows × (`names` + 1): the terms x, and last the residual y − μ(x) at the true table's coefficients.

        A release gives the true coefficients exactly if each term's weighted products with the residual add up to zero.
        """
        terms, outcome = self.matrices(table)
        residual = outcome - predicted(terms, self.true.coefficients, logistic=self.is_logistic)
        return np.column_stack([terms, residual])

    def estimates(self, table: Table, design: Design | None = None) -> Estimates | None:
        return regress(*self.matrices(table), table.weights, design, logistic=self.is_logistic)

    def compared_with(self, release: Table, design: Design | None = None) -> Regression:
        released = self.estimates(release, design)
        terms = [
            Term(name=name, before=_coefficient(self.true, place), after=_coefficient(released, place))
            for place, name in enumerate(self.names)
            if name != INTERCEPT
        ]
        return Regression(
            formula=self.formula,
            model="logistic" if self.is_logistic else "linear",
            modelled=self.modelled,
            terms=terms,
        )


def _coefficient(estimates: Estimates | None, place: int) -> Coefficient | None:
    if estimates is None or estimates.is_separated[place]:
        return None
    value, error = estimates.coefficients[place], estimates.errors[place]
    return Coefficient(value=value, interval=(value - Z * error, value + Z * error))
