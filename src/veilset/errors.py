"""The one error that users are meant to see."""

import shlex
import sys
from collections.abc import Iterable
from importlib.util import find_spec

# The modules of veilset-lite's `fit` extra. Many environments have torch without the rest.
FIT_MODULES = (
    "formulaic",
    "huggingface_hub",
    "lightning_fabric",
    "matplotlib",
    "onnxscript",
    "platformdirs",
    "safetensors",
    "timm",
    "torch",
    "torchmetrics",
    "torchvision",
)


class InputError(ValueError):
    """Bad input or usage.

    The message has a line for each problem, with its cause and its remedy. It names columns, never cell values.

    Example:
        import veilset

        try:
            veilset.audit_table("loans.csv", sensitive="gender")
        except veilset.InputError as error:
            print(error)  # there is no such column
    """


class DriftError(InputError):
    """With `on_drift="fail"`: new rows are unlike the audited ones, and nothing was written."""


def refuse(problems: Iterable[str]) -> None:
    """Raise one error that lists every problem, if there is any."""
    distinct = list(dict.fromkeys(problems))
    if distinct:
        raise InputError("\n".join(distinct))


def require_torch(job: str) -> None:
    """The remedy names this very Python, whose pip finds veilset-lite installed and asks no index for that name."""
    if not all(map(find_spec, FIT_MODULES)):
        command = shlex.join([sys.executable, "-m", "pip", "install", "veilset-lite[fit]"])
        raise InputError(f"{job} needs torch and other packages that veilset-lite leaves out. Run: {command}")
