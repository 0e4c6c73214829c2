"""veilset as a scikit-learn transformer."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils._set_output import _get_output_config
from sklearn.utils.validation import _check_feature_names_in, check_consistent_length, check_is_fitted, validate_data

from veilset.api.apply import read_batches
from veilset.api.fit import fit
from veilset.api.guards import Guards
from veilset.api.run import Run
from veilset.data.formats.frames import in_library_of
from veilset.data.formats.tables import as_frame, read_table
from veilset.data.labels.roles import as_names
from veilset.data.sources.vector_source import FEWEST_NUMBERS
from veilset.errors import InputError
from veilset.progress import NO_BARS
from veilset.settings import DEFAULT_READING, Approach, Effort, OnDrift
from veilset.store import migrations

HOW_TO_SHUFFLE = "Shuffle the rows and their labels first, as sklearn.utils.shuffle does, and reset a pandas index."


def _from_array(values: np.ndarray, names: Sequence[str]) -> pl.DataFrame:
    columns = (column.tolist() if values.dtype == object else column for column in values.T)
    return pl.DataFrame([pl.Series(name, column, strict=False) for name, column in zip(names, columns, strict=True)])


def _labels(values: Any, default: str, taken: Sequence[str]) -> pl.DataFrame:
    """A series, frame or array, under names that are not `taken`."""
    if hasattr(values, "to_frame"):
        values = values.to_frame(str(values.name or default))
    if hasattr(values, "columns"):
        frame = as_frame(values)
    else:
        array = np.asarray(values)
        array = array.reshape(len(array), -1)
        names = [default] if array.shape[1] == 1 else [f"{default}{i}" for i in range(array.shape[1])]
        frame = _from_array(array, names)
    return frame.rename(lambda name: f"{name} ({default})" if name in taken else name)


class VeilsetTransformer(TransformerMixin, BaseEstimator):
    """Learns a release that hides `sensitive_features`, and audits it: scores for `y`, or without `y` the same columns.

    Embeddings get the vector release: with `release="vector"`, and without `y` for an array of 16 or more floats a row.

    The parameters are those of `veilset.fit` and `veilset.apply`. After `fit`, `run_` holds the release and its audit.
    `transform` makes the checks of `apply`. It cannot shuffle, so it refuses rows whose order tells the attribute.
    """

    __metadata_request__fit: ClassVar = {"sensitive_features": True}

    def __init__(
        self,
        max_attack_auc: float = 0.60,
        *,
        release: str | None = None,
        margin: float | None = None,
        effort: Effort = "normal",
        method: Approach = "auto",
        keep: Sequence[str] | None = None,
        force: bool = False,
        ignore_verdict: bool = False,
        on_drift: OnDrift = "fail",
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.max_attack_auc = max_attack_auc
        self.release = release
        self.margin = margin
        self.effort = effort
        self.method = method
        self.keep = keep
        self.force = force
        self.ignore_verdict = ignore_verdict
        self.on_drift = on_drift
        self.random_state = random_state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(migrations.transformer(state))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required, tags.target_tags.multi_output = self.release in ("score", "features"), True
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _inputs(self, X: Any, *, reset: bool) -> pl.DataFrame:
        is_frame = hasattr(X, "columns")
        X = validate_data(self, X, reset=reset, skip_check_array=is_frame, dtype=None, ensure_all_finite=False)
        if self._reads_vectors:
            return read_table(np.asarray(X))
        names = list(_check_feature_names_in(self))
        if not is_frame:
            return _from_array(X, names)
        return as_frame(X).select(pl.nth(i).alias(name) for i, name in enumerate(names))

    def _is_vectors(self, X: Any, y: Any) -> bool:
        """Whether X is an array in which each row is one vector."""
        if hasattr(X, "columns") or self.keep:
            return False
        if self.release:
            return self.release == "vector"
        array = np.asarray(X)
        return y is None and array.ndim == 2 and array.dtype.kind == "f" and array.shape[1] >= FEWEST_NUMBERS

    def fit(self, X: Any, y: Any = None, *, sensitive_features: Any = None, groups: Any = None) -> Self:
        """`groups` names each row's person. A column of X that has the name of a sensitive feature is left out."""
        if y is None and self.release in ("score", "features"):
            raise InputError("VeilsetTransformer requires y to be passed, but the target y is None.")
        self._reads_vectors = self._is_vectors(X, y)
        inputs = self._inputs(X, reset=True)
        if sensitive_features is None:
            raise InputError("Pass the attribute that must stay private as fit(X, y, sensitive_features=...).")
        sensitive = _labels(sensitive_features, "sensitive", ())
        inputs = inputs[[name for name in inputs.columns if name not in sensitive.columns]]
        targets = pl.DataFrame() if y is None else _labels(y, "target", inputs.columns + sensitive.columns)
        taken = inputs.columns + sensitive.columns + targets.columns
        people = [] if groups is None else [_labels(groups, "group", taken)]
        check_consistent_length(inputs, None if y is None else targets, sensitive, *people)
        frame = pl.DataFrame([column for part in (inputs, targets, sensitive, *people) for column in part])
        self._group_columns = people[0].columns if people else []
        self.run_ = self._fit_run(frame, targets.columns, sensitive.columns, list(self._group_columns))
        return self

    def _fit_run(self, frame: pl.DataFrame, target: list[str], sensitive: list[str], group: list[str]) -> Run:
        state = self.random_state
        return fit(
            frame,
            target=target,
            sensitive=sensitive,
            group=group,
            release=self.release,
            keep=as_names(self.keep),
            max_attack_auc=self.max_attack_auc,
            margin=self.margin,
            effort=self.effort,
            method=self.method,
            seed=int(state if isinstance(state, int | np.integer) else check_random_state(state).randint(2**31 - 1)),
        )

    def fit_transform(self, X: Any, y: Any = None, **parameters: Any) -> Any:
        return self.fit(X, y, **parameters).transform(X, groups=parameters.get("groups"))

    def transform(self, X: Any, *, groups: Any = None) -> Any:
        """Scores come as an array. The same columns come as the frame that X is, and may need the `groups` again."""
        check_is_fitted(self)
        run, container = self.run_, _get_output_config("transform", self)["dense"]
        inputs = self._with_groups(self._inputs(X, reset=False), groups)
        is_like_x = hasattr(X, "columns") and (container == "default" or type(X).__module__.startswith(container))
        gives_x_back = run.method.gives_back and is_like_x

        guards = Guards(run, NO_BARS, self.force, self.ignore_verdict, self.on_drift, HOW_TO_SHUFFLE)
        guards.check_verdict()
        if gives_x_back or container == "pandas":
            guards.check_index(X)
        batches = read_batches(run, inputs, DEFAULT_READING, NO_BARS)
        checked, common = guards.checked(run.intake(), batches, in_order=True), run.contract.common_categories
        released = in_library_of(inputs, pl.concat(checked), common=common)
        if gives_x_back:
            return in_library_of(X, released, common=common)

        if not run.method.gives_back:
            scores = pl.selectors.integer() - pl.selectors.by_name(run.release.needs, require_all=False)
            released = released.with_columns(scores.cast(pl.Float64))
        for name, numbers in self._numbers().items():
            released = released.with_columns(pl.col(name).arr.to_struct(numbers)).unnest(name)
        if container == "pandas":
            return released.to_pandas().set_axis(X.index if hasattr(X, "iloc") else range(released.height))
        return released if container == "polars" else released.to_numpy()

    def _with_groups(self, inputs: pl.DataFrame, groups: Any) -> pl.DataFrame:
        if groups is None and set(self._group_columns) & set(self.run_.release.needs):
            raise InputError("Some columns are altered alike within a person. Call transform(X, groups=...).")
        if groups is None:
            return inputs
        return inputs.with_columns(map(pl.Series.alias, _labels(groups, "group", ()), self._group_columns))

    def _numbers(self) -> dict[str, list[str]]:
        """The names of the numbers in each released vector."""
        widths = self.run_.method.widths(self.run_.release)
        return {name: [f"{name}{i}" for i in range(width)] for name, width in widths.items()}

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        _check_feature_names_in(self, input_features)
        numbers = self._numbers()
        names = [name for column in self.run_.release.columns for name in numbers.get(column, [column])]
        return np.asarray(names, dtype=object)
