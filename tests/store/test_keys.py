import io
import zipfile

import numpy as np
import polars as pl
import pytest

from veilset import InputError
from veilset.store import disguise
from veilset.store.arrays import from_npz, to_npz
from veilset.store.keyed import Key, row_identities, spacing
from veilset.store.run_folder import Stored

KEY, NO_IDS = Key(bytes(range(32))), pl.DataFrame()
CELLS = pl.DataFrame({"share": [0.1, None, 1 / 3, -0.0], "job": ["clerk", "nurse", "clerk", None]})


def test_each_owner_has_a_private_secret_and_so_a_key_of_their_own(tmp_path, monkeypatch):
    keys = []
    for owner in "aba":
        monkeypatch.setenv("VEILSET_SECRET", str(tmp_path / owner / "secret"))
        keys.append(Key.derive(0, CELLS))
    assert keys[0] == keys[2] != keys[1]
    assert [file.stat().st_mode & 0o777 for file in (tmp_path / "a").iterdir()] == [0o600]


@pytest.mark.parametrize(("name", "message"), [("empty", "holds no secret"), ("empty/secret", "cannot be kept")])
def test_a_secret_that_is_empty_or_cannot_be_made_is_refused(tmp_path, monkeypatch, name, message):
    (tmp_path / "empty").touch()
    monkeypatch.setenv("VEILSET_SECRET", str(tmp_path / name))
    with pytest.raises(InputError, match=message):
        Key.derive(0, CELLS)


def test_a_secret_that_was_cut_short_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("VEILSET_SECRET", str(file := tmp_path / "secret"))
    Key.derive(0, CELLS)
    whole = file.read_bytes()
    for length in (32, 63):
        file.write_bytes(whole[:length])
        with pytest.raises(InputError, match="cut short"):
            Key.derive(0, CELLS)
    file.write_bytes(whole[:32] + b"\n")
    assert Key.derive(0, CELLS)


def test_a_rows_draws_never_change():
    ids = pl.DataFrame({"id": ["a", None, None, None]})
    assert (KEY.digests(row_identities(ids, CELLS, np.arange(4))) % 10**6).tolist() == [319544, 380242, 118735, 351746]


def test_a_table_that_was_saved_again_has_the_same_identities():
    single = CELLS.with_columns(pl.col("share").cast(pl.Float32).cast(pl.Float64))
    assert row_identities(NO_IDS, single) == row_identities(NO_IDS, CELLS) != row_identities(NO_IDS, CELLS, 1)
    spellings = ([7, 8], [7.0, 8.0], ["007", " 8"])
    assert len({tuple(row_identities(pl.DataFrame({"id": ids}), CELLS[:2])) for ids in spellings}) == 1


@pytest.mark.parametrize(("width", "offset"), [(2, 0), (64, 0), (384, 3)])
def test_a_vector_that_was_embedded_again_keeps_its_identity_and_others_have_their_own(width, offset):
    rng = np.random.default_rng(0)
    matrix = (rng.normal(size=(3000, width)) + offset).astype(np.float32)
    again = matrix * (1 + 1e-6 * rng.normal(size=matrix.shape)).astype(np.float32)
    first, second = (KEY.grid_cells(one, spacing(matrix)) for one in (matrix, again))
    assert np.mean([one == other for one, other in zip(first, second, strict=True)]) > 0.995
    assert len(set(first)) > 0.97 * len(first)


def test_a_shuffle_depends_on_the_released_rows_alone():
    rows = pl.DataFrame({"group": np.arange(2000) // 1000, "kind": pl.Series(["a", "b"] * 1000, dtype=pl.Categorical)})
    shuffled = pl.concat(disguise.shuffled(rows.iter_slices(300), 1))
    assert shuffled.equals(pl.concat(disguise.shuffled([rows.reverse()], 1)))
    assert shuffled.sort(pl.all()).equals(rows.sort(pl.all()))
    assert 0.4 < shuffled["group"][:200].mean() < 0.6


def test_pseudonyms_keep_joins_and_blanks():
    rows = pl.DataFrame({"id": [7, 8, None], "manager": ["8", "", "7"], "age": [30, 40, 50]})
    hidden = disguise.with_pseudonyms(rows, ["age"], KEY)
    assert hidden["manager"].equals(hidden["id"][[1, 2, 0]].alias("manager"))
    assert (hidden["age"].equals(rows["age"]), hidden["id"][0], hidden["id"][2]) == (True, "p53dbf08a2266b56f", None)
    assert disguise.with_pseudonyms(rows, ["age"], Key.throw_away(0))["id"][0] != hidden["id"][0]


def archive(content, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", compression) as opened:
        opened.writestr("weights.npy", content)
    return file.getvalue()


def header(shape, kind="<f8"):
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), {"descr": kind, "fortran_order": False, "shape": shape})
    return file.getvalue()


BROKEN = {
    "15 GB": archive(header((2 * 10**9,))),
    "negative": archive(header((-1, -1)) + bytes(8)),
    "objects": archive(header((1,), "|O") + bytes(8)),
    "packed": archive(header((10**6,)) + bytes(8 * 10**6), zipfile.ZIP_DEFLATED),
    "cut short": to_npz({"weights": np.ones(9)})[:-30],
}


@pytest.mark.parametrize("name", BROKEN)
def test_arrays_that_are_not_what_they_claim_are_refused(name):
    stored = Stored("columns", {"whole.npz": to_npz({"weights": np.eye(2)}), "broken.npz": BROKEN[name]})
    assert np.array_equal(from_npz(stored, "whole.npz")["weights"], np.eye(2))
    with pytest.raises(InputError, match=r"broken\.npz does not hold"):
        from_npz(stored, "broken.npz")
