import io
import subprocess
import sys

import pytest
from rich.console import Console

from veilset.cli import terminal


def test_the_help_of_fit_opens_with_examples_and_groups_its_options(cli):
    opening, _, options = cli("fit", "--help").text.partition("Arguments")
    assert opening.count("  veilset fit ") == 4
    assert options.index("What the columns are") < options.index("--sensitive") < options.index("The recipient")
    assert "<bool>" not in options


def test_progress_shows_before_any_slow_library_is_loaded():
    script = """if True:
        import sys
        from veilset.cli import main, terminal
        terminal.err.print = lambda line: sys.exit(f"{line} {set(sys.modules) & {'numpy', 'polars', 'torch'}}")
        main.main(["fit", "loans.csv", "--sensitive", "sex", "--out", "run"])
    """
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr == "Fitting ... set()\n"
    )


@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_stage_gives_its_count_and_the_time_left(monkeypatch, is_terminal):
    monkeypatch.setattr(terminal, "err", Console(file=(shown := io.StringIO()), force_terminal=is_terminal, width=100))
    monkeypatch.setattr(terminal, "LOG_SECONDS", -1)
    with terminal.Bars().during("Fitting") as progress:
        for _ in progress.track("abc", "Trying candidates"):
            assert list(progress.track(iter("de"), "Reading")) == ["d", "e"]
            progress.display.refresh()
    assert all(words in shown.getvalue() for words in ("Fitting", "Trying candidates", "2 of 3"))
    assert is_terminal or "2 of 3, about 0:00:0" in shown.getvalue()
    assert not progress.display.tasks
