"""Share data that still does its job, without the attribute that must stay private, and measure how well that holds.

Names load on first use, so that `--help` and applying a release do not wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from veilset.errors import InputError
from veilset.settings import ImageOptions, ReadOptions

if TYPE_CHECKING:
    from veilset.audit.record import Audit
    from veilset.release.recipe import Recipe
    from veilset.workflows.apply import apply
    from veilset.workflows.apply_images import predict
    from veilset.workflows.audit_table import audit_table
    from veilset.workflows.fit import demo, fit
    from veilset.workflows.run import Run, load
    from veilset.workflows.show import show

_HOMES = {
    "Audit": "audit.record",
    "Recipe": "release.recipe",
    "Run": "workflows.run",
    "apply": "workflows.apply",
    "audit_table": "workflows.audit_table",
    "demo": "workflows.fit",
    "fit": "workflows.fit",
    "load": "workflows.run",
    "predict": "workflows.apply_images",
    "show": "workflows.show",
}

__all__ = [
    "Audit",
    "ImageOptions",
    "InputError",
    "ReadOptions",
    "Recipe",
    "Run",
    "apply",
    "audit_table",
    "demo",
    "fit",
    "load",
    "predict",
    "show",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'veilset' has no attribute '{name}'")
    return getattr(import_module(f"veilset.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
