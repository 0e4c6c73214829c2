"""The run folder: its format version, and the checks that it is whole. Opening one runs no code."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from veilset import limits
from veilset.errors import InputError
from veilset.files import whole_folder

FORMAT = 4
MANIFEST = "run.json"
AUDIT = "audit.json"
REPORT = "report.html"
CODEBOOK = "codebook.html"
CONFIG = "config.toml"
PROFILE = "profile.json"
KEY = "secret.key"
FITTED = "fitted.npz"
RENEWAL = "renewal.json"  # the one file that may change after a run is saved, so the manifest leaves it out
RECIPE = "recipe.json"
OBFUSCATOR = "obfuscator.json"
CLIENT = "client.onnx"
SERVER = "server.onnx"

RENDERED = (REPORT, CODEBOOK, CONFIG)
RELEASE_KEY = "veilset.release"  # under which files made by a release carry its hash
RESTORE = "Restore the run folder from a copy, or fit again."

M = TypeVar("M", bound=BaseModel)


class Manifest(BaseModel):
    format: int
    kind: str
    sha256: dict[str, str]


@dataclass(frozen=True)
class Stored:
    """A run's files, byte for byte."""

    kind: str
    files: Mapping[str, bytes]
    folder: Path = Path()  # for messages

    def parse(self, name: str, model: type[M]) -> M:
        return parse(self.files[name], model, self.folder / name)


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def parse(content: bytes, model: type[M], path: Path) -> M:
    try:
        return model.model_validate_json(content)
    except ValidationError as error:
        raise InputError(f"{path} is not valid: {error.errors()[0]['msg']}. {RESTORE}") from error


def read_file(path: Path) -> bytes:
    if path.is_symlink() or not path.is_file():
        raise InputError(f"{path} is missing, or is a link and not a file. {RESTORE}")
    limit = limits.JSON_BYTES if path.suffix == ".json" else limits.MODEL_BYTES
    if path.stat().st_size > limit:
        raise InputError(f"{path} is larger than the limit of {limit:,} bytes. {RESTORE}")
    return path.read_bytes()


def own_files(folder: Path) -> set[str]:
    """The names of the files that veilset wrote there, if it is a run folder."""
    try:
        listed = parse(read_file(folder / MANIFEST), Manifest, folder).sha256
    except InputError:
        return set()
    return {MANIFEST, RENEWAL, *RENDERED, *(file.name for file in folder.iterdir() if file.name in listed)}


def save_run(folder: Path, stored: Stored, rendered: Mapping[str, str], *, overwrite: bool) -> None:
    """`rendered` files are for people, and never read. The folder is for its owner alone."""
    hashes = {name: digest(content) for name, content in stored.files.items() if name != RENEWAL}
    texts = {**rendered, MANIFEST: Manifest(format=FORMAT, kind=stored.kind, sha256=hashes).model_dump_json(indent=1)}
    files = {**stored.files, **{name: text.encode() for name, text in texts.items()}}
    with whole_folder(folder, overwrite=overwrite, marker=MANIFEST, own=own_files(folder), mode=0o700) as scratch:
        for name, content in files.items():
            (scratch / name).touch(0o600)
            (scratch / name).write_bytes(content)


class _Version(BaseModel):
    format: int


class _AuditedRelease(BaseModel):
    release_hash: str


def open_run(folder: Path, files_of: Callable[[str], Sequence[str]]) -> Stored:
    """`files_of` names the files of a kind of release, the one that is hashed first."""
    if not (folder / MANIFEST).exists():
        raise InputError(f"{folder} is not a run folder: it has no {MANIFEST}. Give the --out folder of `veilset fit`.")
    content = read_file(folder / MANIFEST)
    version = parse(content, _Version, folder / MANIFEST).format
    if not 1 <= version <= FORMAT:
        raise InputError(
            f"{folder / MANIFEST} has format {version}, and this veilset reads formats 1 to {FORMAT}. "
            "It is probably from a newer release: upgrade veilset."
        )
    manifest = parse(content, Manifest, folder / MANIFEST)
    names = (*files_of(manifest.kind), PROFILE, AUDIT, *(Path(name).name for name in manifest.sha256))
    stored = Stored(manifest.kind, {name: read_file(folder / name) for name in names}, folder)
    changed = [name for name, content in stored.files.items() if digest(content) != manifest.sha256.get(name)]
    if changed in ([], [AUDIT]) and stored.parse(AUDIT, _AuditedRelease).release_hash != digest(stored.files[names[0]]):
        raise InputError(f"{folder / AUDIT} is the audit of another release. {RESTORE}")
    if changed:
        raise InputError(f"{folder / changed[0]} was edited or cut short after it was saved. {RESTORE}")
    if (folder / RENEWAL).exists():
        return replace(stored, files={**stored.files, RENEWAL: read_file(folder / RENEWAL)})
    return stored
