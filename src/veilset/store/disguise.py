"""Keeping the order of rows and their ids from telling anything."""

import tempfile
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import numpy as np
import polars as pl

from veilset.data.ids import ID_FORMAT, spelled_id
from veilset.data.repeats import Repeats, row_hashes
from veilset.data.types.text import as_text, encoded
from veilset.store.keyed import Key

PARTS = 16  # of all rows, which are sorted one at a time


def with_pseudonyms(
    rows: pl.DataFrame, released: Collection[str], key: Key, id_format: int = ID_FORMAT
) -> pl.DataFrame:
    """Every column but the `released` ones is an id. Equal ids get one pseudonym, in whichever column they stand."""
    key, columns = key.apart("pseudonyms"), []
    for column in (column for column in rows if column.name not in released):
        spelled = spelled_id(column) if id_format >= ID_FORMAT else as_text(column).str.strip_chars()
        places, ids = encoded(spelled)
        digests = key.digests(ids.fill_null("").cast(pl.Binary).to_list()).view(np.uint64)
        # The letter keeps a spreadsheet from reading one as a number.
        names = pl.Series(column.name, [f"p{digest:016x}" for digest in digests.tolist()], pl.String)
        columns.append(names.set(ids.fill_null("") == "", None).gather(places))
    return rows.with_columns(columns)


def shuffled(batches: Iterable[pl.DataFrame], seed: int) -> Iterator[pl.DataFrame]:
    """In the order of a hash of the released rows, which so says nothing that they do not.

    Equal rows are told apart by their count, or they would stand together. The rows wait on disk, in PARTS parts.
    """
    repeats = Repeats()
    with tempfile.TemporaryDirectory(prefix="veilset-") as folder:
        for number, batch in enumerate(batches):
            content = pl.DataFrame({"row": row_hashes(batch)})
            place = row_hashes(content.with_columns(repeats=repeats.count(content)), seed)
            for part in range(PARTS):
                in_part = place % PARTS == part
                held = pl.DataFrame({"row": batch.filter(in_part).to_struct(), "place": place[in_part]})
                held.write_ipc(Path(folder) / f"{part}.{number}")
        for part in range(PARTS):
            held = pl.concat([pl.read_ipc(file.read_bytes()) for file in Path(folder).glob(f"{part}.*")])
            yield held.sort("place")["row"].struct.unnest()
