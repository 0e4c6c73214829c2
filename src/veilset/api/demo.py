"""A whole fit on generated data."""

from pathlib import Path
from typing import Literal

from veilset.api.fit import fit
from veilset.api.run import PathLike, Run
from veilset.data import generated
from veilset.errors import InputError
from veilset.files import check_folder_is_free
from veilset.progress import NO_BARS, Progress
from veilset.settings import ImageOptions
from veilset.store import run_folder


def demo(
    kind: Literal["tables", "images"] = "tables",
    out: PathLike | None = None,
    *,
    overwrite: bool = False,
    progress: Progress = NO_BARS,
) -> Run:
    """Fit and audit on generated data. It needs no download.

    Args:
        kind: Loans in a table, or images of shapes.
        out: The run folder to write.
        overwrite: Replace an earlier run in `out`.
        progress: Receives stages and notices.

    Returns:
        The `Run`.

    Example:
        import veilset

        assert veilset.demo("tables").verdict == "PASS"
    """
    if kind not in ("tables", "images"):
        raise InputError(f"There is no demo '{kind}'. Choose from: tables, images.")
    if out is not None:
        check_folder_is_free(Path(out), overwrite=overwrite, marker=run_folder.MANIFEST)
    if kind == "tables":
        run = fit(generated.loans(), target="repaid", sensitive="sex", effort="quick", progress=progress)
    else:
        options = ImageOptions(encoder="small", size=32, epochs=6, gallery=True)
        run = fit(
            generated.shapes(), target="shape", sensitive="colour", effort="quick", images=options, progress=progress
        )
    run = run.with_audit(run.audit.model_copy(update={"generated_data": True}))
    if out is not None:
        run.save(out, overwrite=overwrite)
    return run
