"""Progress bars and messages. Users' text is printed as text, never as markup."""

import io
import re
import sys
import textwrap
import time
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from typing import Any, Self, TypeVar

from rich import progress as bars
from rich.console import Console
from rich.text import Text

from veilset.progress import Progress
from veilset.report.names import printable

T = TypeVar("T")

COLOURS = {"PASS": "bold green", "FAIL": "bold red", "INCONCLUSIVE": "bold yellow"}
LOG_SECONDS = 15  # between two lines about one stage

out = Console(soft_wrap=True)
err = Console(soft_wrap=True, stderr=True)


class _Redirected(io.FileIO):
    """When the reader of a pipe leaves, as `head` does, the work goes on and keeps its own exit code."""

    def write(self, content: Any) -> int:
        try:
            return super().write(content)
        except BrokenPipeError:
            return len(content)


def prepare_streams() -> None:
    """No message may stop a command: neither by its characters, nor by a closed pipe."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if not isinstance(stream, io.TextIOWrapper):
            continue
        stream.reconfigure(errors="backslashreplace")
        if stream is getattr(sys, f"__{name}__") and not stream.isatty():
            buffer = io.BufferedWriter(_Redirected(stream.fileno(), "w", closefd=False))
            setattr(sys, name, io.TextIOWrapper(buffer, stream.encoding, stream.errors, line_buffering=True))


def _wrapped(text: str, width: int) -> str:
    """A long line of a summary goes on under its own start, and not under the word that heads it."""
    lines = []
    for line in text.split("\n"):
        heading = re.match(r"  .{10} (?=\S)", line)
        indent = " " * heading.end() if heading else ""
        lines += textwrap.wrap(line, width, subsequent_indent=indent, break_on_hyphens=False) if heading else [line]
    return "\n".join(lines)


def say(text: str) -> None:
    line = Text(_wrapped(printable(text), max(out.width, 40)) if out.is_terminal else printable(text))
    for word, style in COLOURS.items():
        line.highlight_regex(rf"(?m)^{word}(?=:)", style)
    line.highlight_regex(r"(?m)^Next:", "bold")
    out.print(line)


def complain(label: str, text: str, style: str) -> None:
    err.print(Text.assemble((f"{label}: ", style), printable(text)))


class Bars(Progress):
    """A bar for each stage on a terminal. In a log, a line when a stage starts and some while it lasts.

    `during` adds a line for the whole command, which stands before the slow libraries load and between stages.
    """

    def __init__(self) -> None:
        self.display = bars.Progress(
            bars.TextColumn("{task.description:<32}", markup=False),
            bars.BarColumn(),
            bars.TextColumn("{task.fields[count]}"),
            bars.TimeElapsedColumn(),
            bars.TimeRemainingColumn(),
            console=err,
            transient=True,
        )

    @contextmanager
    def _showing(self, stage: str, total: int | None) -> Iterator[bars.TaskID]:
        if not err.is_terminal:
            err.print(Text(f"{stage} ({total:,} steps) ..." if total and total > 1 else f"{stage} ..."))
        is_outermost = not self.display.tasks
        task = self.display.add_task(stage, total=total, count=f"0 of {total:,}" if total else "")
        with self.display.live if is_outermost and err.is_terminal else nullcontext():
            try:
                yield task
            finally:
                self.display.remove_task(task)

    @contextmanager
    def during(self, work: str) -> Iterator[Self]:
        with self._showing(work, None):
            yield self

    def track(self, items: Iterable[T], stage: str, total: int | None = None) -> Iterator[T]:
        total = len(items) if total is None and isinstance(items, Sized) else total
        start = told = time.monotonic()
        with self._showing(printable(stage), total) as task:
            for done, item in enumerate(items, 1):
                yield item
                count = f"{done:,} of {total:,}" if total else f"{done:,} done"
                self.display.update(task, completed=done, count=count)
                if not err.is_terminal and done != total and (now := time.monotonic()) - told > LOG_SECONDS:
                    told, left = now, timedelta(seconds=round((now - start) * ((total or done) / done - 1)))
                    err.print(Text(f"  {count}, about {left} left" if total else f"  {count}"))

    def tell(self, text: str) -> None:
        complain("Note", text, "yellow")
