"""The release of vectors: one ONNX graph from a vector to a shorter one, with a byte for each number."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import polars as pl
from pydantic import Field

from veilset.data.dataset import Batch, Dataset
from veilset.data.formats import vectors
from veilset.data.types.kinds import Kind
from veilset.errors import InputError
from veilset.store import onnx_model, run_folder
from veilset.store.description import Description, passed_through
from veilset.store.frozen import Frozen
from veilset.store.keyed import KEY_FILE, Key, spacing

SPEC, MAP = "vector.json", "map.onnx"
VECTORS, NOISE, CODES, EMBEDDING = "vectors", "noise", "codes", "embedding"  # the graph's inputs and outputs
MIDDLE_CODE = 127.5  # a released number is (code − MIDDLE_CODE) × its step
BLOCK = 256  # rows that the graph always gets, as another count may add in another order, and round to another code


@dataclass(frozen=True)
class VectorMap:
    """The graph reads `vectors` and, unless `noise` is 0, standard normal draws. It gives `embedding` and `codes`."""

    graph: bytes
    input_width: int
    steps: tuple[float, ...]  # between two codes, for each released number
    noise: float  # its standard deviation, as a share of each number's
    grid: float = 0  # the step of `Key.grid_cells`. Format 2 has none, and draws by a vector's exact bytes

    @property
    def width(self) -> int:
        return len(self.steps)

    @cached_property
    def _model(self) -> onnx_model.Model:
        return onnx_model.Model(self.graph, MAP)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_model"}

    def draws(self, matrix: np.ndarray, key: Key) -> np.ndarray:
        """They depend on the key and the vector alone, so a second release of a vector has nothing new to average."""
        rows = np.ascontiguousarray(matrix.astype("<f4") + 0.0)  # −0 becomes 0
        identities = key.grid_cells(rows, self.grid) if self.grid else [row.tobytes() for row in rows]
        return key.normal(identities, self.width).astype(np.float32)

    def codes(self, matrix: np.ndarray, key: Key) -> np.ndarray:
        """A byte for each released number: rows × width, from rows × input_width."""
        codes = np.empty((len(matrix), self.width), np.uint8)
        block = np.zeros((BLOCK, self.input_width), np.float32)
        noise = np.zeros((BLOCK, self.width), np.float32)
        given = {VECTORS: block, NOISE: noise} if self.noise else {VECTORS: block}
        for start in range(0, len(matrix), BLOCK):
            rows = matrix[start : start + BLOCK]
            count = len(rows)
            block[:count] = rows
            if self.noise:
                noise[:count] = self.draws(rows, key)
            codes[start : start + count] = self._model.session.run([CODES], given)[0][:count]
        return codes

    def decode(self, codes: np.ndarray) -> np.ndarray:
        return (codes.astype(np.float32) - MIDDLE_CODE) * np.array(self.steps, np.float32)

    def __call__(self, matrix: np.ndarray, key: Key) -> np.ndarray:
        return self.decode(self.codes(matrix, key))


class Spec(Frozen):
    """The content of vector.json."""

    inputs: tuple[str, ...] = Field(min_length=1)
    input_width: int = Field(ge=1, le=vectors.MOST_WIDTH)
    steps: tuple[float, ...] = Field(min_length=1, max_length=vectors.MOST_WIDTH)
    noise: float = Field(ge=0)
    grid: float = Field(default=0, ge=0)
    ids: tuple[str, ...]
    keep: tuple[str, ...]
    map_sha256: str
    key_fingerprint: str


@dataclass(frozen=True)
class VectorRelease:
    """A map, the key of its noise, and the columns that it reads and passes on."""

    file_names: ClassVar[tuple[str, ...]] = (SPEC, MAP, KEY_FILE)
    image_size: ClassVar[None] = None
    together: ClassVar[tuple[str, ...]] = ()

    map: VectorMap
    key: Key
    sources: tuple[str, ...]  # the list column, or the columns that the vector is spread over
    ids: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()

    @classmethod
    def load(cls, stored: run_folder.Stored) -> Self:
        spec, graph = stored.parse(SPEC, Spec), stored.files[MAP]
        key = Key.from_file(stored.files[KEY_FILE])
        for name, agrees in (
            (MAP, run_folder.digest(graph) == spec.map_sha256),
            (KEY_FILE, key.fingerprint == spec.key_fingerprint),
        ):
            if not agrees:
                raise InputError(f"{stored.folder / name} belongs to another release. {run_folder.RESTORE}")
        vector_map = VectorMap(graph, spec.input_width, spec.steps, spec.noise, spec.grid)
        return cls(vector_map, key, spec.inputs, spec.ids, spec.keep)

    @classmethod
    def maker(cls, data: Dataset, seed: int) -> Callable[[VectorMap], Self]:
        """Makes any map that was learned on this data a release."""
        matrix = vectors.as_matrix(data.typed.to_series())
        digest = hashlib.sha256(np.ascontiguousarray(matrix).data).digest()
        key = Key.derive(seed, np.frombuffer(digest, np.uint8)[None])
        grid = spacing(matrix)
        sources, roles = tuple(data.kinds or data.inputs), data.roles
        return lambda vector_map: cls(replace(vector_map, grid=grid), key, sources, roles.id, roles.keep)

    def files(self) -> dict[str, bytes]:
        spec = Spec(
            inputs=self.sources,
            input_width=self.map.input_width,
            steps=self.map.steps,
            noise=self.map.noise,
            grid=self.map.grid,
            ids=self.ids,
            keep=self.keep,
            map_sha256=run_folder.digest(self.map.graph),
            key_fingerprint=self.key.fingerprint,
        )
        return {SPEC: spec.model_dump_json().encode(), MAP: self.map.graph, KEY_FILE: self.key.to_file()}

    @property
    def inputs(self) -> Mapping[str, Kind]:
        return dict.fromkeys(self.sources, "number") if len(self.sources) > 1 else {}

    def strays(self, batch: Batch) -> dict[str, int]:
        return {}

    @property
    def needs(self) -> list[str]:
        return [*self.sources, *self.ids, *self.keep]

    @property
    def columns(self) -> list[str]:
        return [vectors.COLUMN, *self.keep]

    def _vectors(self, batch: Batch) -> pl.Series:
        if batch.typed.width > 1:
            return vectors.stacked(batch.typed)
        return batch.typed.to_series() if batch.typed.width else batch.frame[self.sources[0]]

    def transform(self, batch: Batch) -> pl.DataFrame:
        """A row that is marked as broken gets null. Any other row that is no vector of the fitted width is refused."""
        column, width = self._vectors(batch), self.map.input_width
        if batch.broken is None:
            released = self.map(vectors.as_matrix(column, width, batch.positions), self.key)
        else:
            whole = ~batch.broken
            released = np.full((len(column), self.map.width), np.nan, np.float32)
            released[whole] = self.map(vectors.as_matrix(column.filter(whole), width, batch.positions[whole]), self.key)
        ids = [batch.frame[name] for name in self.ids if name in batch.frame.columns]  # an array has none
        return pl.DataFrame([*ids, vectors.as_column(released), *(batch.frame[name] for name in self.keep)])

    def redrawn(self, seed: int) -> Self:
        return replace(self, key=Key.throw_away(seed))

    def describe(self) -> Description:
        source = self.sources[0] if len(self.sources) == 1 else f"{self.sources[0]} … {self.sources[-1]}"
        noise = (
            f"Noise of {self.map.noise:.0%} of each number's spread is added, drawn from a keyed hash of the vector."
            if self.map.noise
            else "No noise is added."
        )
        numbers = "1 number" if self.map.width == 1 else f"{self.map.width} numbers"
        formula = f"{numbers}, from the {self.map.input_width:,} of {source}"
        notes = [f"A learned map gives each number one of 256 levels. {noise}", *passed_through(self.keep, self.ids)]
        return Description(formulas=[(vectors.COLUMN, formula)], tables=[], notes=notes)
