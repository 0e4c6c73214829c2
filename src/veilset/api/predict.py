"""The server part of an image release on many codes."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow.parquet as pq

from veilset.api.apply import check_out
from veilset.api.run import PathLike, Run, as_run
from veilset.data.formats.frames import in_library_of
from veilset.data.formats.image_sets import FILE
from veilset.data.formats.tables import PARQUET, Data, as_path, open_table
from veilset.data.formats.write import write_table
from veilset.data.names import find_columns, unused
from veilset.errors import InputError
from veilset.methods.image.release.obfuscator import with_gaps
from veilset.progress import NO_BARS, Progress
from veilset.store.run_folder import RELEASE_KEY


def predict(run: Run | PathLike, codes: Data, out: PathLike | None = None, *, progress: Progress = NO_BARS) -> Any:
    """Turn the codes of images into predictions, as the server would.

    Args:
        run: A `Run`, or its folder.
        codes: What `apply` wrote for images.
        out: The file to write.
        progress: Receives stages and notices.

    Returns:
        None with `out`. Otherwise a frame of any ids, each target, and the probability of each class.

    Example:
        import veilset

        codes = veilset.apply("image-run", "photo.png")
        assert "shape" in veilset.predict("image-run", codes).columns
    """
    run = as_run(run)
    server, spec = run.obfuscator.server, run.obfuscator.spec
    server.check_targets()
    check_out(out, codes)
    table = open_table(codes, spec.columns)
    if (path := as_path(codes)) and path.suffix.lower() in PARQUET:
        maker = (pq.read_metadata(path).metadata or {}).get(RELEASE_KEY.encode(), run.hash.encode())
        if maker != run.hash.encode():
            raise InputError(f"{path} was made by another release. Use that run, or apply this one to the images.")
    code_columns = find_columns(spec.columns, table.columns)
    ids = [name for name in table.columns if name in (FILE, *map(run.obfuscator.output_name, spec.ids))]

    def batches() -> Iterator[pl.DataFrame]:
        for batch in table.batches:
            values, present = run.obfuscator.codes_in(batch[list(code_columns.values())])
            predicted = with_gaps(server.predict_codes(values), present)
            yield pl.DataFrame([*(batch[name].alias(unused(name, predicted.columns)) for name in ids), *predicted])

    if out is None:
        return in_library_of(codes, pl.concat(batches()))
    return write_table(Path(out), batches(), {RELEASE_KEY: run.hash}, progress)
