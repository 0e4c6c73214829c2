"""A release on a PySpark DataFrame: a recipe in native expressions, and any other in Python on the workers."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
import pyarrow as pa

from veilset.data.dataset import Batch
from veilset.data.formats.frames import as_frame
from veilset.data.names import find_columns, unused
from veilset.data.types.kinds import Reader
from veilset.methods.score.release.recipe import Recipe
from veilset.methods.score.sql.dialects import DIALECTS
from veilset.methods.score.sql.expressions import Steps
from veilset.methods.score.sql.syntax import Sql
from veilset.store.contract import Contract
from veilset.store.disguise import with_pseudonyms
from veilset.store.intake import SAMPLE
from veilset.store.keyed import Key, row_identities
from veilset.store.protocol import Release

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def _text(value: Sql) -> str:
    return value.sql("spark").replace("$", r"\u0024")  # Spark would expand ${…} in a category's name


def _needed(frame: "DataFrame", needs: Mapping[str, str]) -> "DataFrame":
    """Users' names stay out of Spark's expressions: each column that is needed gets its name in `needs`."""
    found = find_columns(needs, frame.columns)
    numbered = frame.toDF(*(f"column_{i}" for i in range(len(frame.columns))))
    return numbered.selectExpr(*(f"column_{frame.columns.index(found[name])} AS {needs[name]}" for name in needs))


def _aliases(release: Release) -> dict[str, str]:
    return {name: f"input_{i}" for i, name in enumerate(release.needs)}


def _read(rows: pa.Table, release: Release, contract: Contract) -> Batch:
    given = as_frame(rows.select(list(_aliases(release).values())).rename_columns(list(release.needs)))
    return Batch(frame=given, typed=contract.reader().read(given, release.inputs), positions=np.arange(given.height))


def sample(release: Release, contract: Contract, frame: "DataFrame") -> Batch:
    """Random people, each with all their rows."""
    names = _aliases(release)
    person = [f"CAST({names[name]} AS STRING)" for name in contract.profiles[-1].rows_per_id]
    place = f"xxhash64(coalesce({', '.join([*person, 'CAST(monotonically_increasing_id() AS STRING)'])})) AS place"
    return _read(
        _needed(frame, names).selectExpr("*", place).orderBy("place").limit(SAMPLE).toArrow(), release, contract
    )


def transform(recipe: Recipe, frame: "DataFrame", reader: Reader | None = None) -> "DataFrame":
    steps = Steps(recipe, DIALECTS["spark"], reader)
    result = _needed(frame, steps.sources)
    for step in steps.steps:
        result = result.selectExpr("*", *(f"{_text(value)} AS {name}" for name, value in step.items()))
    return result.selectExpr(*map(_text, steps.outputs.values())).toDF(*steps.outputs)


def shuffled(released: "DataFrame") -> "DataFrame":
    """In the order of a hash of the released rows, which so says nothing that they do not."""
    place = unused("veilset_place", released.columns)
    return released.selectExpr("*", f"xxhash64(*) AS {place}").orderBy(place).drop(place)


def _mapped(frame: "DataFrame", work: Callable[[pa.Table], pa.Table], together: list[str]) -> "DataFrame":
    """Rows that are equal in the columns `together` reach `work` in one table."""
    from pyspark.sql.functions import xxhash64
    from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema

    schema = from_arrow_schema(work(to_arrow_schema(frame.schema).empty_table()).schema)
    types = to_arrow_schema(schema)

    def each(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in (batch for batch in batches if batch.num_rows):
            yield from work(pa.table(batch)).cast(types).to_batches()

    if together:
        return frame.groupBy(xxhash64(*together) % 1024).applyInArrow(lambda rows: work(rows).cast(types), schema)
    return frame.mapInArrow(each, schema)


@dataclass(frozen=True)
class OnWorkers:
    release: Release
    contract: Contract
    waves: Mapping[str, Any]
    pseudonyms: Key | None

    def _batch(self, rows: pa.Table) -> Batch:
        return self.contract.conformed(_read(rows, self.release, self.contract), self.release.columns, self.waves)

    def _with_content(self, rows: pa.Table) -> pa.Table:
        """Equal rows get one number. In a run that draws by position, all rows do."""
        batch, counted = self._batch(rows), list(self.contract.counted)
        content = np.zeros(len(rows), np.int64)
        if counted:
            identities = row_identities(
                pl.DataFrame([batch.frame[name] for name in self.release.ids]), batch.typed[counted]
            )
            content = Key.throw_away(0).digests(identities)
        return rows.append_column("content", pa.array(content))

    def _released(self, rows: pa.Table) -> pa.Table:
        repeats = rows["repeats"].to_numpy()
        batch = replace(self._batch(rows), positions=repeats, earlier_equals=repeats)
        released = self.release.transform(batch)
        if self.pseudonyms:
            released = with_pseudonyms(released, self.release.columns, self.pseudonyms, self.contract.id_format)
        return released.hstack([pl.Series(unused("place", released.columns), rows["place"])]).to_arrow()

    def transform(self, frame: "DataFrame", *, draws_by_row: bool) -> "DataFrame":
        """In the order of `frame`. Where each row has draws of its own, equal rows are counted first."""
        names = _aliases(self.release)
        rows = _needed(frame, names)
        if not draws_by_row:
            released = _mapped(rows.selectExpr("*", "0L AS place", "0 AS repeats"), self._released, [])
            return released.drop(released.columns[-1])
        rows = _mapped(rows.selectExpr("*", "monotonically_increasing_id() AS place"), self._with_content, [])
        rows = rows.selectExpr("*", "row_number() OVER (PARTITION BY content ORDER BY place) - 1 AS repeats")
        released = _mapped(rows, self._released, [names[name] for name in self.release.together])
        return released.orderBy(released.columns[-1]).drop(released.columns[-1])
