"""A named regression on a table and its release."""

from veilset.audit.fidelity import Regression
from veilset.methods.columns.fidelity.named import NamedModel
from veilset.methods.columns.fidelity.tables import Table


def named_regression(formula: str, before: Table, after: Table) -> Regression:
    return NamedModel(formula, before).compared_with(after)
