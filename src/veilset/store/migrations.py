"""What opens the runs and pickles of earlier releases."""

import sys
from importlib import import_module
from typing import Any

# A pickle names the module of each class. These are the modules that released pickles name, and where they are now.
MOVED = {"veilset.release.store": "veilset.store.run_folder", "veilset.workflows.run": "veilset.api.run"}


def alias_moved_modules() -> None:
    """Call it when the module of the pickled class is imported: pickle reads that name before the names inside it."""
    for old, new in MOVED.items():
        sys.modules[old] = import_module(new)


def transformer(state: dict[str, Any]) -> dict[str, Any]:
    """The attributes of a pickled transformer, with those that earlier formats lacked."""
    parameters = {"release": None, "on_drift": "fail", "ignore_verdict": False}
    return parameters | {"_group_columns": (), "_reads_vectors": False} | state


def contract(stored: Any) -> Any:
    """The profile.json of formats 1 and 2 held the shares of each column, in the cells of a formula."""
    if not isinstance(stored, dict) or "columns" not in stored:
        return stored
    histograms = []
    for name, column in stored["columns"].items():
        for aspect, counted in (("values", column), ("sizes", column.get("sizes"))):
            if counted:
                cells = counted["cells"]
                bins = {"keys": [key for key, _ in cells["table"]]} if "table" in cells else {"edges": cells["edges"]}
                histograms.append({"column": name, "aspect": aspect, "shares": counted["shares"], **bins})
    reading = {key: value for key, value in stored.items() if key != "columns"}
    return reading | {"format": 2, "profiles": [{"histograms": histograms}]}


def roles(audit: dict[str, Any], ids: tuple[str, ...]) -> dict[str, list[str]]:
    """Format 1 did not record them."""
    return audit["roles"] or {"target": list(audit["utility"]), "sensitive": list(audit["sensitive"]), "id": list(ids)}
