"""The run folder: its format version, and the checks that it is whole. Opening one runs no code."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from veilset import limits
from veilset.errors import InputError
from veilset.files import check_not_interrupted, whole_folder, write_whole
from veilset.store import renewal_files
from veilset.store.renewal_files import Records

FORMAT = 4
MANIFEST = "run.json"
AUDIT = "audit.json"
REPORT = "report.html"
FIRST_REPORT = "report-at-fit.html"  # the report as it was, once a later audit has changed the verdict
CODEBOOK = "codebook.html"
CONFIG = "config.toml"
PROFILE = "profile.json"
KEY = "secret.key"
FITTED = "fitted.npz"
RENEWAL = "renewal.json"  # the last verdict of `audit --run` before format 4. That format's manifest left it out
RECIPE = "recipe.json"
OBFUSCATOR = "obfuscator.json"
CLIENT = "client.onnx"
SERVER = "server.onnx"

RENDERED = (REPORT, FIRST_REPORT, CODEBOOK, CONFIG)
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
    folder: Path = Path()  # that it was read from
    renewals: Records = ()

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
    present = (file.name for file in folder.iterdir())
    return {
        MANIFEST,
        RENEWAL,
        *RENDERED,
        *(name for name in present if name in listed or renewal_files.is_record(name)),
    }


def _manifest(stored: Stored) -> bytes:
    hashes = {name: digest(content) for name, content in (*stored.files.items(), *stored.renewals)}
    return Manifest(format=FORMAT, kind=stored.kind, sha256=hashes).model_dump_json(indent=1).encode()


def save_run(folder: Path, stored: Stored, rendered: Mapping[str, str], *, overwrite: bool) -> None:
    """`rendered` files are for people, and never read. The folder is for its owner alone."""
    pages = {name: text.encode() for name, text in rendered.items()}
    files = {**stored.files, **dict(stored.renewals), **pages, MANIFEST: _manifest(stored)}
    with whole_folder(folder, overwrite=overwrite, marker=MANIFEST, own=own_files(folder), mode=0o700) as scratch:
        for name, content in files.items():
            (scratch / name).touch(0o600)
            (scratch / name).write_bytes(content)


def save_renewals(stored: Stored) -> None:
    """Adds the records that the run's folder lacks. The manifest follows, so a kill leaves the run whole."""
    folder = stored.folder
    if read_file(folder / AUDIT) != stored.files[AUDIT]:
        raise InputError(f"{folder} holds another run by now.")
    for name, content in stored.renewals:
        if not (folder / name).exists():
            write_whole(folder / name, content, mode=0o600)
    manifest = parse(read_file(folder / MANIFEST), Manifest, folder / MANIFEST)
    added = dict(stored.renewals) | {name: content for name, content in stored.files.items() if name == RENEWAL}
    manifest.format = FORMAT
    manifest.sha256 |= {name: digest(content) for name, content in added.items()}
    write_whole(folder / MANIFEST, manifest.model_dump_json(indent=1).encode())


def replace_pages(folder: Path, rendered: Mapping[str, str]) -> None:
    """The first report is kept: its gallery of photos is stored nowhere else."""
    if (folder / REPORT).is_file() and not (folder / FIRST_REPORT).exists():
        write_whole(folder / FIRST_REPORT, (folder / REPORT).read_bytes(), mode=0o600)
    for name, text in rendered.items():
        write_whole(folder / name, text.encode(), mode=0o600)


class _Version(BaseModel):
    format: int


class _AuditedRelease(BaseModel):
    release_hash: str


def open_run(folder: Path, files_of: Callable[[str], Sequence[str]]) -> Stored:
    """`files_of` names the files of a kind of release, the one that is hashed first."""
    if not (folder / MANIFEST).exists():
        check_not_interrupted(folder, MANIFEST)
        raise InputError(f"{folder} is not a run folder: it has no {MANIFEST}. Give the --out folder of `veilset fit`.")
    content = read_file(folder / MANIFEST)
    version = parse(content, _Version, folder / MANIFEST).format
    if not 1 <= version <= FORMAT:
        raise InputError(
            f"{folder / MANIFEST} has format {version}, and this veilset reads formats 1 to {FORMAT}. "
            "It is probably from a newer release: upgrade veilset."
        )
    manifest = parse(content, Manifest, folder / MANIFEST)
    listed = [Path(name).name for name in manifest.sha256]
    names = (*files_of(manifest.kind), PROFILE, AUDIT, *(name for name in listed if not renewal_files.is_record(name)))
    stored = Stored(manifest.kind, {name: read_file(folder / name) for name in names}, folder)
    changed = [name for name, content in stored.files.items() if digest(content) != manifest.sha256.get(name)]
    if changed in ([], [AUDIT]) and stored.parse(AUDIT, _AuditedRelease).release_hash != digest(stored.files[names[0]]):
        raise InputError(f"{folder / AUDIT} is the audit of another release. {RESTORE}")
    if changed:
        raise InputError(f"{folder / changed[0]} was edited or cut short after it was saved. {RESTORE}")
    if version < 4 and (folder / RENEWAL).exists():
        stored = replace(stored, files={**stored.files, RENEWAL: read_file(folder / RENEWAL)})
    return replace(stored, renewals=renewal_files.read(folder, listed))
