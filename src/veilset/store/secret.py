"""The owner's secret, from which the key of each run follows."""

import os
import re
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from veilset.errors import InputError

RANDOM_BYTES = 32  # of a secret that is made here. It is written as 64 hexadecimal digits and a line break
FEWEST_CHARACTERS = 32  # of a secret that the owner wrote


def owners_secret() -> bytes:
    """The content of the file VEILSET_SECRET, by default in the user's config folder. It is made on first use."""
    import platformdirs  # only `fit` needs it

    path = Path(os.environ.get("VEILSET_SECRET") or platformdirs.user_config_path("veilset") / "secret").expanduser()
    try:
        if not path.exists():
            _create(path)
        content = path.read_bytes()
    except OSError as error:
        raise InputError(
            f"The owner's secret cannot be kept in {path}: {error.strerror}. Let VEILSET_SECRET name another file."
        ) from error
    secret = content.strip()
    if len(secret) < FEWEST_CHARACTERS:
        raise InputError(f"{path} holds no secret of {FEWEST_CHARACTERS} characters or more. Restore it, or remove it.")
    if len(content) < 2 * RANDOM_BYTES and re.fullmatch(rb"[0-9a-f]+", content):
        raise InputError(
            f"{path} was cut short, and would give other keys than before. Restore it from a copy. If you wrote this "
            "secret yourself and it is whole, end it with a line break."
        )
    return secret


def _create(path: Path) -> None:
    """With mode 600. Of several processes one wins, and none sees a part of the file."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as file, suppress(FileExistsError):
        file.write(secrets.token_hex(RANDOM_BYTES).encode() + b"\n")
        os.fsync(file.fileno())
        path.hardlink_to(file.name)
