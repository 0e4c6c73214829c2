"""Columns: the same table, with some cells altered."""

from dataclasses import replace
from typing import TYPE_CHECKING

from veilset.methods.method import Exports, Method

if TYPE_CHECKING:
    from veilset.methods.fitting import Fitting
    from veilset.store.contract import Contract
    from veilset.store.protocol import Release
    from veilset.store.run_folder import Stored


def _release() -> "type[Release]":
    from veilset.methods.columns.release.columns import Columns

    return Columns


def _fitting() -> "Fitting":
    from veilset.methods.columns.calibration.calibrator import Calibrator
    from veilset.methods.columns.fidelity.measure import measure
    from veilset.methods.columns.learn.learner import learn
    from veilset.methods.columns.peers import peers
    from veilset.methods.fitting import Fitting

    return Fitting(learn, measure, peers, calibrator=Calibrator)


def _extended() -> "type[Release]":
    from veilset.methods.columns.extend import Extended

    return Extended


def _extending(sent: "Stored", contract: "Contract") -> "tuple[Method, Fitting]":
    from veilset.methods.columns.extend import learner

    fitting = _fitting()
    return EXTENDED, replace(fitting, learn=learner(sent, contract, fitting.learn))


_EXPORTS = Exports(
    "Nothing else can repeat its keyed draws exactly, and an export would hold the secret key. "
    "Use `veilset apply`, or `veilset.apply_spark`."
)
METHOD = Method("columns", "columns", "table", _release, _fitting, _EXPORTS, gives_back=True, extending=_extending)
EXTENDED = replace(METHOD, name="extended-columns", release=_extended)
