"""The folder of a comparison on images. Each method is saved as it finishes, so a comparison resumes."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel
from safetensors import SafetensorError
from safetensors import torch as safetensors
from torch import nn

from veilset.data.labels.roles import Roles
from veilset.errors import InputError
from veilset.experiments.comparison_record import Measured
from veilset.experiments.image_methods import Variant
from veilset.files import check_folder_is_free, whole_folder, write_whole
from veilset.settings import ReadOptions
from veilset.store import run_folder

FORMAT = 1
PROTOCOL, METHODS, RECORD = "protocol.json", "methods", "compare.json"
UTILITY, RECONSTRUCTION, ABLATIONS = "utility.csv", "reconstruction.csv", "ablations.csv"


class Protocol(BaseModel):
    """What all methods of one comparison share."""

    format: int = FORMAT
    columns: Roles
    reading: ReadOptions
    skip_broken: bool
    image_size: int
    rows: int | None
    training_images: int = 0
    encoder: str
    seed: int
    data: str = ""  # a digest of the images and labels


class Saved(BaseModel):
    method: Variant
    measured: Measured
    recognised: dict[str, list[int]] = {}  # of raw images: the scored rows whose class the attacker got right
    is_plain: bool = True  # nothing frozen and no mirror image; so it is wherever the file does not say


@dataclass(frozen=True)
class Folder:
    path: Path

    def protocol(self) -> Protocol:
        if not (self.path / PROTOCOL).is_file():
            raise InputError(f"{self.path} has no {PROTOCOL}. Give the --out folder of `veilset compare` on images.")
        protocol = run_folder.parse(run_folder.read_file(self.path / PROTOCOL), Protocol, self.path / PROTOCOL)
        if protocol.format > FORMAT:
            raise InputError(f"{self.path} was written by a newer veilset. Upgrade veilset.")
        return protocol

    def check(self, protocol: Protocol, *, overwrite: bool, unknown: set[str] | None = None) -> None:
        """Refuse a folder that holds something else. The fields in `unknown` are not compared."""
        check_folder_is_free(self.path, overwrite=True, marker=PROTOCOL)
        if overwrite or not (self.path / PROTOCOL).exists():
            return
        earlier = self.protocol().model_dump(exclude=unknown)
        now = protocol.model_dump(exclude=unknown)
        if differing := [key.replace("_", " ") for key in now if now[key] != earlier[key]]:
            raise InputError(
                f"{self.path} holds a comparison that differs in: {', '.join(differing)}. Repeat its command to "
                "resume it, choose another --out, or pass --overwrite to start anew."
            )

    def begin(self, protocol: Protocol, *, overwrite: bool) -> None:
        self.check(protocol, overwrite=overwrite)
        if overwrite or not (self.path / PROTOCOL).exists():
            written_later = METHODS, RECORD, UTILITY, RECONSTRUCTION, ABLATIONS, run_folder.REPORT
            with whole_folder(self.path, overwrite=True, marker=PROTOCOL, own=written_later) as folder:
                (folder / PROTOCOL).write_text(protocol.model_dump_json(indent=1), encoding="utf-8")

    def file(self, method: Variant, ending: str) -> Path:
        return self.path / METHODS / f"{method.name}.{ending}"

    def saved(self, method: Variant) -> Saved | None:
        path = self.file(method, "json")
        return run_folder.parse(run_folder.read_file(path), Saved, path) if path.exists() else None

    def all_saved(self) -> list[Saved]:
        return [
            run_folder.parse(run_folder.read_file(path), Saved, path)
            for path in sorted(self.path.glob(f"{METHODS}/*.json"))
        ]

    def save(self, saved: Saved) -> None:
        write_whole(self.file(saved.method, "json"), saved.model_dump_json(indent=1).encode())

    def save_weights(self, method: Variant, part: str, network: nn.Module) -> None:
        weights = {name: value.cpu().contiguous() for name, value in network.state_dict().items()}
        write_whole(self.file(method, f"{part}.safetensors"), safetensors.save(weights))

    def load_weights(self, method: Variant, part: str, network: nn.Module) -> None:
        path = self.file(method, f"{part}.safetensors")
        try:
            network.load_state_dict(safetensors.load(run_folder.read_file(path)))
        except (SafetensorError, RuntimeError, InputError) as error:
            raise InputError(
                f"{path} is missing or damaged. Delete {self.file(method, 'json')} and run the comparison again."
            ) from error


@contextmanager
def scratch_beside(out: Path | None) -> Iterator[Path]:
    """A private folder for the resized images, on the disk that the user chose."""
    parent = out and next(folder for folder in out.resolve().parents if folder.exists())
    with tempfile.TemporaryDirectory(prefix=".veilset-", dir=parent) as name:
        yield Path(name)
