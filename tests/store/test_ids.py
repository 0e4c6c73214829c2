"""An id is the same by whichever route it comes, for draws and for pseudonyms."""

from datetime import date, datetime

import polars as pl
import pytest

from veilset.data.ids import spelled_id
from veilset.store.disguise import with_pseudonyms
from veilset.store.keyed import Key, row_identities

KEY = Key(bytes(range(32)))
TIME = pl.Series([datetime(2023, 11, 14, 22, 13, 20, 500_000)])
SAME = {
    "whole": [[7], [7.0], ["00000007"], [" 7 "], ["+7"], ["7.00"], pl.Series([7]).cast(pl.Decimal(9, 2))],
    "long": [[8_123_456_789_012_345], [8_123_456_789_012_345.0]],
    "negative": [[-7], ["-007"]],
    "zero": [[0], ["000"], [0.0]],
    "fraction": [[1.5], ["01.50"]],
    "text": [["A1"], ["a1 "], pl.Series(["A1"], dtype=pl.Categorical)],
    "time": [
        *(TIME.dt.cast_time_unit(unit) for unit in ("ms", "us", "ns")),
        TIME.dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Kolkata"),
        ["2023-11-14T22:13:20.5Z"],
        ["2023-11-14 23:13:20.500+0100"],
    ],
    "day": [[date(2023, 11, 14)], [datetime(2023, 11, 14)], ["2023-11-14"], ["2023-11-14T00:00"]],
    "blank": [pl.Series([None], dtype=pl.Int64), [" "], ["NA"], [float("nan")]],
}


def identity_and_pseudonym(ids, **id_format):
    frame = pl.DataFrame({"id": ids})
    (identity,) = row_identities(frame, pl.DataFrame({"age": [30.0]}), **id_format)
    return identity, with_pseudonyms(frame, [], KEY, **id_format).item()


@pytest.mark.parametrize("spellings", SAME.values(), ids=SAME)
def test_every_spelling_of_an_id_has_the_same_draws_and_pseudonym(spellings):
    assert len(set(map(identity_and_pseudonym, spellings))) == 1


def test_different_ids_stay_apart():
    ids = ["7", "70", "-7", "0.7", "7.07", "7a", "07a", "2023-11-14", "2023-11-14 00:00:00.000000001"]
    ids += ["2023-13-45 10:00", "2023-13-46 10:00"]
    assert spelled_id(pl.Series(ids)).drop_nulls().n_unique() == len(ids)


def test_a_run_of_format_3_keeps_its_spelling():
    assert identity_and_pseudonym(["07A"], id_format=3)[0] == b"7a"
    assert identity_and_pseudonym(TIME, id_format=3)[0] == b"2023-11-14 22:13:20.500000"
    seven, padded = (identity_and_pseudonym([text], id_format=3)[1] for text in ("7", "007"))
    assert seven == "p53dbf08a2266b56f" != padded
