"""A release on a PySpark DataFrame: a recipe in native expressions, and any other in Python on the workers."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
import pyarrow as pa

from veilset.data.dataset import Batch
from veilset.data.formats.frames import as_frame
from veilset.data.ids import joined_ids
from veilset.data.names import among, find_columns, unescaped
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

PARTS = 1024  # into which people are grouped, where their rows must stay together


def _text(value: Sql) -> str:
    return value.sql("spark").replace("$", r"\u0024")  # Spark would expand ${…} in a category's name


def _needed(frame: "DataFrame", needs: Mapping[str, str]) -> "DataFrame":
    """Users' names stay out of Spark's expressions: each column that is needed gets its name in `needs`."""
    spelled = find_columns(needs, frame.columns)
    numbered = frame.toDF(*(f"column_{i}" for i in range(len(frame.columns))))
    return numbered.selectExpr(*(f"column_{frame.columns.index(spelled[name])} AS {needs[name]}" for name in needs))


def _aliases(names: Iterable[str]) -> dict[str, str]:
    return {name: f"input_{i}" for i, name in enumerate(dict.fromkeys(names))}


def _named(rows: pa.Table, aliases: Mapping[str, str]) -> pl.DataFrame:
    """The columns that have an alias, under the users' names."""
    return as_frame(rows.select(list(aliases.values())).rename_columns(list(aliases)))


def sample(
    release: Release, contract: Contract, frame: "DataFrame", if_present: Collection[str]
) -> tuple[pl.DataFrame, np.ndarray]:
    """Random people, each with all their rows, in the order of `frame`; and rising numbers for their places in it."""
    present = [name for name in if_present if len(among([name], frame.columns)) == 1]
    aliases = _aliases([*release.needs, *present])
    # Near enough to `spelled_id` for a sample, and a native expression: scores need no Python on the workers.
    people = [
        f"regexp_replace(lower(trim(CAST({aliases[name]} AS STRING))), '^0+', '')"
        for name in contract.profiles[-1].rows_per_id
    ]
    ticket = f"xxhash64(coalesce({', '.join([*people, 'CAST(position AS STRING)'])})) AS ticket"
    numbered = _needed(frame, aliases).selectExpr("*", "monotonically_increasing_id() AS position")
    rows = numbered.selectExpr("*", ticket).orderBy("ticket").limit(SAMPLE).toArrow().sort_by("position")
    return _named(rows, aliases), rows["position"].to_numpy()


def transform(recipe: Recipe, frame: "DataFrame", reader: Reader | None = None) -> "DataFrame":
    steps = Steps(recipe, DIALECTS["spark"], reader)
    result = _needed(frame, steps.sources)
    for step in steps.steps:
        result = result.selectExpr("*", *(f"{_text(value)} AS {name}" for name, value in step.items()))
    return result.selectExpr(*map(_text, steps.outputs.values())).toDF(*steps.outputs)


def shuffled(released: "DataFrame") -> "DataFrame":
    """In the order of a hash of the released rows, which so says nothing that they do not."""
    numbered = released.toDF(*_aliases(released.columns).values())
    return numbered.selectExpr("*", "xxhash64(*) AS place").orderBy("place").drop("place").toDF(*released.columns)


def _mapped(frame: "DataFrame", work: Callable[[pa.Table], pa.Table], *, by_person: bool = False) -> "DataFrame":
    """With `by_person`, rows that are equal in the column `person` reach `work` in one table."""
    from pyspark.sql.functions import col
    from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema

    schema = from_arrow_schema(work(_no_rows(frame)).schema)
    types = to_arrow_schema(schema)

    def each(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in (batch for batch in batches if batch.num_rows):
            yield from work(pa.table(batch)).cast(types).to_batches()

    if by_person:
        return frame.groupBy(col("person") % PARTS).applyInArrow(lambda rows: work(rows).cast(types), schema)
    return frame.mapInArrow(each, schema)


def _no_rows(frame: "DataFrame") -> pa.Table:
    from pyspark.sql.pandas.types import to_arrow_schema

    return to_arrow_schema(frame.schema).empty_table()


def _numbered(identities: list[bytes]) -> pa.Array:
    """The same number for the same identity, on every worker."""
    return pa.array(Key.throw_away(0).digests(identities))


@dataclass(frozen=True)
class OnWorkers:
    """Spark compares names without regard to case, so users' columns go by aliases until the very end."""

    release: Release
    contract: Contract
    waves: Mapping[str, Any]
    pseudonyms: Key | None

    def _batch(self, rows: pa.Table) -> Batch:
        given = _named(rows, _aliases(self.release.needs))
        typed = self.contract.reader().read(given, self.release.inputs)
        batch = Batch(frame=given, typed=typed, positions=np.arange(given.height))
        return self.contract.conformed(batch, self.release.columns, self.waves)

    def _with_identities(self, rows: pa.Table) -> pa.Table:
        """Equal rows get one `content`, and a person's rows one `person`. Format 2 counts all rows as equal."""
        batch, counted = self._batch(rows), list(self.contract.counted)
        contents = people = [b""] * len(rows)
        if counted:
            ids = pl.DataFrame([batch.frame[name] for name in self.release.ids])
            contents = row_identities(ids, batch.typed[counted], id_format=self.contract.id_format)
        if self.release.together:
            people = joined_ids(batch.frame[list(self.release.together)]).fill_null("").cast(pl.Binary).to_list()
        return rows.append_column("content", _numbered(contents)).append_column("person", _numbered(people))

    def _released(self, rows: pa.Table) -> pl.DataFrame:
        repeats = rows["repeats"].to_numpy()
        released = self.release.transform(replace(self._batch(rows), positions=repeats, earlier_equals=repeats))
        if self.pseudonyms:
            return with_pseudonyms(released, self.release.columns, self.pseudonyms, self.contract.id_format)
        return released

    def _released_with_place(self, rows: pa.Table) -> pa.Table:
        released = self._released(rows)
        aliased = released.to_arrow().rename_columns(list(_aliases(released.columns).values()))
        return aliased.append_column("place", rows["place"])

    def transform(self, frame: "DataFrame", *, draws_by_row: bool) -> "DataFrame":
        """In the order of `frame`. Where each row has draws of its own, equal rows are counted first."""
        rows = _needed(frame, _aliases(self.release.needs))
        if draws_by_row:
            rows = _mapped(rows.selectExpr("*", "monotonically_increasing_id() AS place"), self._with_identities)
            rows = rows.selectExpr("*", "row_number() OVER (PARTITION BY content ORDER BY place) - 1 AS repeats")
            released = _mapped(rows, self._released_with_place, by_person=bool(self.release.together))
            released = released.orderBy("place")
        else:
            rows = rows.selectExpr("*", "0L AS place", "0 AS repeats")
            released = _mapped(rows, self._released_with_place)
        names = self._released(_no_rows(rows)).columns
        return released.drop("place").toDF(*map(unescaped, names))
