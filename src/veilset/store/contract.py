"""The input contract: what rows must be like for a run's verdict to cover them. It is the content of profile.json."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl
from pydantic import Field, model_validator

from veilset import limits
from veilset.data.dataset import Batch, Dataset, Expected
from veilset.data.ids import ID_FORMAT
from veilset.data.repeats import row_hashes
from veilset.data.types.kinds import NAMES, Reader, is_flat
from veilset.data.types.text import as_whole_numbers
from veilset.settings import DEFAULT_READING, ReadOptions
from veilset.store import migrations, order, order_statistics, run_folder
from veilset.store.forms import Form, form_of
from veilset.store.frozen import Frozen
from veilset.store.profile import Profile, id_hashes, profile_of, rows_per_id
from veilset.store.protocol import Release


class Contract(Frozen):
    format: int = run_folder.FORMAT  # of the run. Before 3, rows draw by their position, and are not conformed
    id_format: int = 3  # the format whose spelling of ids the pseudonyms follow. --extend keeps that of the sent run
    spellings: dict[str, str] = Field(default_factory=dict)  # decimal marks and date formats of the fitted table
    whole_ids: tuple[str, ...] = ()  # id columns that held only whole numbers
    numbers: tuple[str, ...] = ()  # --number and --missing, as given at fit
    missing: tuple[str, ...] = ()
    table: tuple[str, ...] = ()  # all columns of the fitted table, where the release gives it back
    counted: tuple[str, ...] = ()  # the inputs by which rows are equal, where each row has draws of its own
    kept: tuple[str, ...] = ()
    shuffle: bool = False
    pseudonyms: bool = False
    forms: dict[str, Form] = Field(default_factory=dict)
    profiles: tuple[Profile, ...]  # one for each audit that stands. New rows must be like one of them

    @model_validator(mode="before")
    @classmethod
    def _upgrade(cls, stored: Any) -> Any:
        return migrations.contract(stored)

    @property
    def proxies(self) -> dict[str, float]:
        """The inputs that tell the attribute, and how much."""
        return {name: form.tells for name, form in self.forms.items() if form.tells}

    @property
    def common_categories(self) -> dict[str, list[str]]:
        """By column, those that enough of the fitted people share, as they were spelled."""
        return {name: list(filter(None, form.spellings.values())) for name, form in self.forms.items()}

    def reader(self, options: ReadOptions = DEFAULT_READING) -> Reader:
        """For new rows. The flags that were given at fit hold beside those of `options`."""
        options = replace(options, numbers=(*self.numbers, *options.numbers), missing=(*self.missing, *options.missing))
        return Reader(options, dict(self.spellings))

    def expected(self, release: Release, *, skip_broken: bool = False, if_present: Sequence[str] = ()) -> Expected:
        # Where new rows have value labels, only the columns that were fitted by those are read by them.
        named = [
            histogram.column
            for histogram in self.profiles[0].histograms
            if self.spellings.get(histogram.column) == NAMES
            or not all(key.lstrip("-").isdigit() for key in histogram.keys or ())
        ]
        return Expected(
            columns=release.needs,
            inputs=release.inputs,
            ids=release.ids,
            image_size=release.image_size,
            named=named,
            whole_ids=self.whole_ids,
            skip_broken=skip_broken,
            released=release.columns,
            format=self.format,
            if_present=[name for name in if_present if name not in release.needs],
        )

    def conformed(self, batch: Batch, released: Collection[str], waves: Mapping[str, Any]) -> Batch:
        """With the released columns spelled and rounded as they were audited. `waves` are values that stay."""
        as_is = tuple(name for name, value in waves.items() if batch.typed[name].eq_missing(value).all())
        frame, typed = [], []
        for name, form in self.forms.items():
            if name not in released or name in as_is:
                continue
            if batch.typed[name].dtype == pl.String:
                frame.append(form.respelled(batch.frame[name], batch.typed[name]))
            else:
                cells, values = form.rounded(batch.frame[name], batch.typed[name], self.spellings.get(name, ""))
                frame.append(cells)
                typed.append(values)
        return replace(batch, frame=batch.frame.with_columns(frame), typed=batch.typed.with_columns(typed), as_is=as_is)

    def unfamiliar(self, batch: Batch, released: Collection[str], strays: Mapping[str, int]) -> dict[str, int]:
        """For each column that may be altered, the cells that are strays to the release, or that it does not list."""
        return {
            name: 0 if name in batch.as_is else max(strays.get(name, 0), form.unlisted(batch.typed[name]))
            for name, form in self.forms.items()
            if name in released and name not in self.kept
        }

    def profile(self, release: Release, rows: Batch, released: pl.DataFrame, data: Dataset) -> Profile:
        """Of rows that were audited. Ids with few values, such as a site, name no people."""
        roles, row_contents = data.roles, row_hashes(released)
        counts = {}
        for name in [*release.ids, *(name for name in roles.group if name in roles.keep)]:
            if data.frame[name].n_unique() >= limits.FEWEST_ROWS:
                ids, has_id = id_hashes(data.frame[name])
                counts[name] = rows_per_id(ids[has_id], row_contents[has_id])
        unfamiliar = self.unfamiliar(rows, release.columns, release.strays(rows))
        profile = profile_of(rows.typed, released, unfamiliar, counts)
        return order.with_order(profile, rows, data, has_inputs=not release.image_size)


def forms_of(release: Release, rows: Batch, data: Dataset) -> dict[str, Form]:
    """Of each input of a table. Vectors have none."""
    if not all(map(is_flat, rows.typed)):
        return {}
    forms = {}
    for typed in rows.typed:
        name, is_kept = typed.name, typed.name in data.roles.keep
        form = form_of(rows.frame[name], typed, release.inputs[name], data.split.person, is_kept=is_kept)
        tells = max(order_statistics.dependence(typed, label.codes) for label in data.sensitive)
        forms[name] = form.model_copy(update={"tells": round(tells, 3) if tells > order_statistics.TELLING else 0})
    return forms


def contract_of(release: Release, rows: Batch, data: Dataset, *, gives_back: bool) -> Contract:
    """Still without a profile. `rows` are those of `data`, as the release read them."""
    return Contract(
        id_format=ID_FORMAT,
        spellings={name: data.spellings[name] for name in release.inputs if name in data.spellings},
        whole_ids=tuple(name for name in data.roles.id if as_whole_numbers(data.frame[name]) is not None),
        numbers=data.reading.numbers,
        missing=data.reading.missing,
        table=tuple(data.frame.columns) if gives_back else (),
        counted=tuple(release.inputs) if gives_back else (),
        kept=data.roles.keep,
        forms=forms_of(release, rows, data),
        profiles=(),
    )
