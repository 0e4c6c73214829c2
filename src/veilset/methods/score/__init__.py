"""Scores and features: a table becomes readable formulas. Both are saved and applied as a `Recipe`."""

from dataclasses import replace
from typing import TYPE_CHECKING

from veilset.methods.method import Exports, Method

if TYPE_CHECKING:
    from veilset.data.types.kinds import Reader
    from veilset.methods.fitting import Fitting
    from veilset.methods.score.release.recipe import Recipe
    from veilset.store.protocol import Release


def _release() -> "type[Release]":
    from veilset.methods.score.release.recipe import Recipe

    return Recipe


def _fitting() -> "Fitting":
    from veilset.methods.columns.fidelity.measure import contents
    from veilset.methods.fitting import Fitting
    from veilset.methods.score.learn.learner import learn
    from veilset.methods.score.peers import peers

    return Fitting(learn, contents, peers)


def _fitting_features() -> "Fitting":
    from veilset.methods.score.learn.features import learn

    return replace(_fitting(), learn=learn)


def _sql(recipe: "Recipe", dialect: str, table: str, reader: "Reader") -> str:
    from veilset.methods.score.sql.query import to_sql

    return to_sql(recipe, dialect, table, reader)


METHOD = Method("table", "score", "table", _release, _fitting, Exports("Use --to sql.", _sql), needs_target=True)
FEATURES = replace(METHOD, name="features", flag="features", fitting=_fitting_features)
