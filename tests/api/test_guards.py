"""What rides along with the rows, and how they are cut into calls, on a saved run that needs no fit."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import veilset
from tests.store.test_released import GOLDEN
from tests.support.people import Fitted, people, with_ids
from veilset.audit.record import RULES
from veilset.data.formats.frames import in_library_of

FITTED, NEW = people(), people(2000, seed=1)
COARSE = ["s", "job", "hours", "ward"]


def passed(frame, *, pseudonyms=False, **roles):
    """A run with a PASS that gives the columns of `frame` back as they are."""
    fitted, saved = Fitted(frame, **roles), veilset.load(GOLDEN / "format3-columns")
    given = {role: list(names) for role, names in vars(fitted.data.roles).items()}
    run = saved.with_audit(saved.audit.model_copy(update={"roles": given, "rules": RULES, "contents": {}}))
    run.release, run.fitted = fitted.release, fitted.rows
    run.contract = fitted.contract.model_copy(update={"pseudonyms": pseudonyms})
    return run


@pytest.fixture(scope="module")
def run():
    return passed(FITTED)


def transformer_of(run, rows):
    transformer = veilset.VeilsetTransformer()
    vars(transformer).update(run_=run, _reads_vectors=False, _group_columns=[])
    transformer.feature_names_in_, transformer.n_features_in_ = np.array(rows.columns, object), len(rows.columns)
    return transformer


ROUTES = {"apply": veilset.apply, "transformer": lambda run, rows: transformer_of(run, rows).transform(rows)}


@pytest.fixture(params=ROUTES)
def route(request):
    return ROUTES[request.param]


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_a_few_rows_that_are_sorted_by_the_sensitive_column_need_a_shuffle(run, tmp_path, ending):
    rows, file = NEW[:24].sort("s").rename({"s": "S"}), tmp_path / f"rows.{ending}"
    getattr(rows, f"write_{ending}")(file)
    with pytest.raises(veilset.DriftError, match=r"order of the rows tells 's'. Pass --shuffle"):
        veilset.apply(run, file, tmp_path / "out.csv")
    assert list(tmp_path.iterdir()) == [file]
    assert veilset.apply(run, file, shuffle=True).columns == FITTED.columns[1:]


def test_rows_that_are_sorted_by_a_proxy_are_refused(run, route):
    with pytest.raises(veilset.DriftError, match=r"sorted by 'job', which tells 's'.*huffle"):
        route(run, NEW.sort("job").drop("s"))


def test_rows_that_are_sorted_by_an_outcome_are_not_said_to_be_sorted_by_the_attribute(run):
    outcome = (pl.col("income") > 35_000) & (pl.col("hours") > 35)
    with pytest.raises(veilset.DriftError, match="--shuffle") as refusal:
        veilset.apply(run, NEW.sort(outcome).drop("s"))
    assert "sorted by" not in str(refusal.value)


TELLING_INDEXES = {
    "the attribute beside the row": lambda rows: rows.set_index([rows.s, rows.index]),
    "the attribute, without a name": lambda rows: rows.set_axis(rows.s.to_numpy()),
    "a column": lambda rows: rows.set_axis(pd.Index(rows.index[::-1] * 3, name="customer")),
    "names": lambda rows: rows.set_axis(rows.job + rows.index.astype(str)),
    "times": lambda rows: rows.set_axis(pd.date_range("2020", periods=len(rows))),
    "national numbers": lambda rows: rows.set_axis(rows.index + 10**9),
    "a last digit": lambda rows: rows.set_axis((2 * rows.index + rows.s).to_numpy()),
    "an earlier order": lambda rows: rows.sort_values("s", ignore_index=True).sample(frac=1, random_state=0),
}


@pytest.mark.parametrize("indexed", TELLING_INDEXES.values(), ids=TELLING_INDEXES)
def test_an_index_that_does_more_than_number_the_rows_is_refused(run, route, indexed):
    with pytest.raises(veilset.InputError, match=r"index.*reset_index"):
        route(run, indexed(NEW.to_pandas()).drop(columns="s"))


def test_an_index_that_numbers_the_rows_comes_back(run, route):
    rows = NEW.to_pandas()
    for numbered in (rows[100:], rows.sample(500, random_state=0), rows.rename(index="row{}".format), rows[:0]):
        assert route(run, numbered).index.equals(numbered.index)


def test_an_index_may_repeat_an_id_that_leaves_as_it_is(tmp_path):
    rows = with_ids(NEW, 1).to_pandas().set_index("person", drop=False)
    assert veilset.apply(passed(with_ids(FITTED), id=("person",)), rows).index.equals(rows.index)
    hidden = passed(with_ids(FITTED), id=("person",), pseudonyms=True)
    with pytest.raises(veilset.InputError, match="index"):
        veilset.apply(hidden, rows)
    assert veilset.apply(hidden, rows, shuffle=True).index.equals(pd.RangeIndex(len(rows)))


@pytest.mark.parametrize("rows", [1, 100, 2000])
def test_small_calls_need_an_id_where_many_rows_are_equal(run, route, rows):
    coarse = passed(FITTED[COARSE])
    with pytest.raises(veilset.DriftError, match="--id"):
        route(coarse, NEW[COARSE][:rows])
    assert route(coarse, people(seed=1)[COARSE]).height == 4000
    assert route(run, NEW[:rows]).height == rows


def test_small_calls_go_through_with_ids_unless_those_are_blank():
    run, rows = passed(with_ids(FITTED[COARSE]), id=("person",)), with_ids(NEW[COARSE], 1)[:100]
    assert veilset.apply(run, rows).height == 100
    with pytest.raises(veilset.DriftError, match="--id"):
        veilset.apply(run, rows.with_columns(person=None))


def test_ids_that_were_taken_for_the_same_are_counted(heard):
    rows = NEW.with_columns(person=pl.Series([*map(str, range(1998)), "Ab", "aB"]))
    veilset.apply(passed(with_ids(FITTED), id=("person",)), rows, progress=heard)
    assert "taken for the same: 1 in 'person'" in heard.text


@pytest.mark.parametrize("chosen", [pl.col("income") > 50_000, pl.col("job") == "Sales"])
def test_a_subgroup_is_told_to_filter_the_released_file(run, chosen):
    with pytest.raises(veilset.DriftError, match="filter the released file") as refusal:
        veilset.apply(run, FITTED.filter(chosen))
    assert not any(words in str(refusal.value) for words in ("other units", "--run"))
    with pytest.raises(veilset.DriftError, match="filter the released file"):
        veilset.apply(run, NEW.filter(chosen))


def test_ignoring_the_verdict_keeps_the_other_checks():
    run = passed(FITTED)
    run.audit.verdict = "INCONCLUSIVE"
    with pytest.raises(veilset.InputError, match="--ignore-verdict"):
        veilset.apply(run, NEW)
    transformer = transformer_of(run, NEW).set_params(ignore_verdict=True)
    for release in (lambda rows: veilset.apply(run, rows, ignore_verdict=True), transformer.transform):
        assert release(NEW).height == NEW.height
        with pytest.raises(veilset.DriftError, match="other units"):
            release(NEW.with_columns(pl.col("income") * 12))


@pytest.mark.parametrize("library", [lambda frame: frame, pl.DataFrame.to_pandas], ids=["polars", "pandas"])
def test_a_category_that_was_pooled_does_not_come_back_among_the_levels(library):
    levels = pl.Enum(["nurse", "clerk", "midwife in Ely"])

    def released(before, after):
        given, result = (pl.DataFrame({"job": pl.Series(cells, dtype=levels)}) for cells in (before, after))
        column = in_library_of(library(given), result)["job"]
        return list(column.dtype.categories)

    assert released(["nurse", "midwife in Ely"], ["nurse", "clerk"]) == ["nurse", "clerk"]
    assert released(["nurse", "clerk"], ["clerk", "nurse"]) == list(levels.categories)
