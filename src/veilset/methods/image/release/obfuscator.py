"""The release of images: a client that turns a photo into a payload, and a server that turns it into predictions."""

import os
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import ClassVar, Self, TypeAlias

import numpy as np
import onnx
import polars as pl
from PIL import Image

from veilset.data.dataset import Batch
from veilset.data.formats import pixels, vectors
from veilset.data.formats.image_sets import FILE
from veilset.data.names import unused
from veilset.data.types.kinds import Kind, Reader
from veilset.errors import InputError
from veilset.methods.image.release import payload
from veilset.methods.image.release.image_spec import AnySpec, ImageSpec
from veilset.methods.vector.release import BLOCK, CODES, VECTORS
from veilset.store import onnx_model, run_folder
from veilset.store.description import Description
from veilset.store.run_folder import RELEASE_KEY

Photo: TypeAlias = str | os.PathLike[str] | bytes | Image.Image

SPEC_KEY = "veilset.spec"


def with_gaps(frame: pl.DataFrame, present: np.ndarray) -> pl.DataFrame:
    """`frame` has a row where `present` is true. The others become empty rows, so that none slips out of step."""
    return frame.select(pl.all().gather(pl.Series(np.cumsum(present) - 1).set(pl.Series(~present), None)))


@dataclass(frozen=True)
class Client:
    """The part of an image release that runs on the device. It needs no torch.

    Get one from `Client.load`, or as `run.obfuscator.client`.

    Example:
        import veilset

        veilset.export("image-run", to="onnx", out="client.onnx")
        client = veilset.Client.load("client.onnx")
        assert len(client.payload("photo.png")) == client.spec.payload_bytes
    """

    spec: ImageSpec
    model: onnx_model.Model
    release: str  # the hash by which a server knows this release

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Client":
        """The client in a file that `veilset export --to onnx` wrote."""
        content = Path(path).read_bytes()
        metadata = {entry.key: entry.value for entry in onnx_model.parse(content, str(path)).metadata_props}
        if not {SPEC_KEY, RELEASE_KEY} <= set(metadata):
            raise InputError(f"{path} is not an exported client. Write one with `veilset export RUN --to onnx`.")
        spec = run_folder.parse(metadata[SPEC_KEY].encode(), AnySpec, Path(path)).root
        return Client(spec, onnx_model.Model(content, str(path)), metadata[RELEASE_KEY])

    def codes(self, squares: np.ndarray) -> np.ndarray:
        """A row of codes for each image in an array of rows × size × size × 3 bytes."""
        return self.model(squares)

    def payload(self, photo: Photo) -> bytes:
        """The bytes to send for a photo, given as a path, a file's content or a Pillow image."""
        try:
            image = pixels.decode(photo if isinstance(photo, bytes | Image.Image) else Path(photo))
        except InputError as error:
            raise InputError(f"The photo cannot be read, as {error}. Give a JPEG, PNG, WebP or HEIC image.") from error
        return payload.pack(self.codes(pixels.square(image, self.spec.size)[None]), self.spec.bits)[0]


@dataclass(frozen=True)
class Server:
    """Never sees a photo."""

    spec: ImageSpec
    model: onnx_model.Model
    release: str

    def check_targets(self) -> None:
        if not self.spec.targets:
            raise InputError("This release has no target to predict. Fit with --target and --release vector.")

    def scores(self, codes: np.ndarray) -> list[np.ndarray]:
        """For each target, a column of probability for each class, or one column with the number."""
        self.check_targets()
        payload.check(codes, self.spec.bits)
        widths = [target.outputs for target in self.spec.targets]
        batch = onnx_model.BATCH if self.spec.bits == payload.FLOAT_BITS else 65_536
        outputs = self.model(codes.astype(self.spec.dtype), batch) if len(codes) else np.zeros((0, sum(widths)))
        return np.split(outputs.astype(float), np.cumsum(widths)[:-1], axis=1)

    def predict_codes(self, codes: np.ndarray) -> pl.DataFrame:
        """A column for each target, followed by `<target>=<class>` with the probability of each class."""
        columns = []
        for target, scores in zip(self.spec.targets, self.scores(codes), strict=True):
            if target.classes is None:
                columns.append(pl.Series(target.name, scores[:, 0]))
                continue
            columns.append(pl.Series(target.name, target.classes).gather(scores.argmax(axis=1)))
            columns += [pl.Series(f"{target.name}={name}", scores[:, i]) for i, name in enumerate(target.classes)]
        return pl.DataFrame(columns)

    def unpack(self, payloads: list[bytes]) -> np.ndarray:
        return payload.unpack(payloads, len(self.spec.waves), self.spec.bits)

    def predict(self, payloads: bytes | list[bytes]) -> pl.DataFrame:
        return self.predict_codes(self.unpack([payloads] if isinstance(payloads, bytes) else payloads))


class Obfuscator:
    """Each part is loaded when it is first used."""

    file_names: ClassVar[tuple[str, ...]] = (run_folder.OBFUSCATOR, run_folder.CLIENT, run_folder.SERVER)
    spec_type: ClassVar[type[ImageSpec]] = ImageSpec
    together: ClassVar[tuple[str, ...]] = ()

    def __init__(self, stored: run_folder.Stored) -> None:
        self.stored = stored
        self.spec = stored.parse(run_folder.OBFUSCATOR, self.spec_type)
        self.image_size, self.ids, self.needs = self.spec.size, self.spec.ids, self.spec.ids + self.spec.keep
        self.inputs: dict[str, Kind] = {}
        self.columns = [*self.spec.columns, *map(self.output_name, self.spec.keep)]
        self.hash = run_folder.digest(stored.files[run_folder.OBFUSCATOR])
        for name, expected in (
            (run_folder.CLIENT, self.spec.client_sha256),
            (run_folder.SERVER, self.spec.server_sha256),
        ):
            if run_folder.digest(stored.files[name]) != expected:
                raise InputError(f"{stored.folder / name} belongs to another release. {run_folder.RESTORE}")

    @classmethod
    def load(cls, stored: run_folder.Stored) -> Self:
        return cls(stored)

    def files(self) -> dict[str, bytes]:
        return {name: self.stored.files[name] for name in self.file_names}

    def redrawn(self, seed: int) -> Self:
        return self

    def strays(self, batch: Batch) -> dict[str, int]:
        return {}

    def describe(self) -> Description:
        return self.spec.describe()

    def output_name(self, name: str) -> str:
        """Of a column that passes through, and may be called like a code."""
        return unused(name, self.spec.columns)

    def as_columns(self, codes: np.ndarray) -> pl.DataFrame:
        return pl.DataFrame(codes, self.spec.columns, orient="row")

    def codes_in(self, columns: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """The codes in what `as_columns` gave, as a file may hold it, and which rows are not empty."""
        values = Reader(marks={"."}).read(columns, dict.fromkeys(columns.columns, "number")).to_numpy()
        present = ~np.isnan(values).all(axis=1)
        return values[present], present

    @cached_property
    def _halves(self) -> list[onnx_model.Model]:
        """The saved client up to its embedding, and from there on. There are none if it does not name one."""
        client = onnx_model.parse(self.stored.files[run_folder.CLIENT], run_folder.CLIENT)
        if all(value.name != VECTORS for value in client.graph.value_info):
            return []
        parts = (onnx.utils.Extractor(client).extract_model([a], [b]) for a, b in pairwise(("pixels", VECTORS, CODES)))
        return [onnx_model.Model(part.SerializeToString(), run_folder.CLIENT) for part in parts]

    def embed(self, squares: np.ndarray) -> np.ndarray | None:
        """The vectors that `transform` takes from `batch.typed` in place of these photos."""
        return self._halves[0](squares) if self._halves else None

    def _codes(self, batch: Batch) -> np.ndarray:
        if batch.typed.width:
            return self._halves[1](vectors.as_matrix(batch.typed.to_series()), BLOCK)
        assert batch.pixels is not None
        count = len(batch.positions)
        parts = np.array_split(np.arange(count), count // 256 + 1)
        return np.concatenate([self.client.codes(batch.pixels[part]) for part in parts])

    def transform(self, batch: Batch) -> pl.DataFrame:
        frame = self.as_columns(self._codes(batch))
        if batch.broken is not None:
            frame = with_gaps(frame.filter(~batch.broken), ~batch.broken)
        ids = [name for name in batch.frame.columns if name in (FILE, *self.ids) and name not in self.spec.keep]
        before, after = (
            [batch.frame[name].alias(self.output_name(name)) for name in names] for names in (ids, self.spec.keep)
        )
        return pl.DataFrame([*before, *frame, *after])

    def _model(self, name: str) -> onnx_model.Model:
        return onnx_model.Model(self.stored.files[name], str(self.stored.folder / name))

    @cached_property
    def client(self) -> Client:
        return Client(self.spec, self._model(run_folder.CLIENT), self.hash)

    @cached_property
    def server(self) -> Server:
        return Server(self.spec, self._model(run_folder.SERVER), self.hash)

    def render(self, content: bytes) -> Image.Image:
        """A payload as the paper's low-pass image."""
        return Image.fromarray(self.spec.render(payload.unpack([content], len(self.spec.waves), self.spec.bits))[0])
