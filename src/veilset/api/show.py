"""A run as text."""

from veilset.api.run import PathLike, Run, as_run
from veilset.report import text
from veilset.report.names import printable


def show(run: Run | PathLike) -> str:
    """Describe a run as text.

    Args:
        run: A `Run`, or its folder.

    Returns:
        What the release is made of, and then the summary of its audit.

    Example:
        import veilset

        assert "repaid_score" in veilset.show("run")
    """
    run = as_run(run)
    description = text.description(run.release.describe().model_dump())
    later_audits = [printable(str(renewal)) for renewal in run.renewals]
    return "\n".join([*description, "", *text.summary(run.standing.model_dump()), *later_audits])
