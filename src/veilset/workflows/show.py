"""A run as text."""

from veilset.release.describe import describe
from veilset.report import text
from veilset.workflows.run import PathLike, Run, as_run


def show(run: Run | PathLike) -> str:
    """The formulas with their tables, or the layout of the payload; then the audit's summary."""
    run = as_run(run)
    description = describe(run.recipe) if run.kind == "table" else run.obfuscator.spec.describe()
    return "\n".join([*text.description(description.model_dump()), "", *text.summary(run.audit.model_dump())])
