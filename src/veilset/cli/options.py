"""The arguments that several commands share."""

from collections.abc import Callable
from functools import wraps
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any, cast

from typer import Argument, Option
from typer.core import TyperCommand

from veilset.settings import Experiments, ImageOptions, ReadOptions

COLUMNS, LIMITS, RECIPIENT, SEARCH = "What the columns are", "Limits", "The recipient", "The search"
READING, IMAGES = "Reading files", "Images"


def flag(panel: str | None, text: str, metavar: str | None = None, *names: str) -> Any:
    return Option(*names, help=text, metavar=metavar, rich_help_panel=panel)


def switch(panel: str | None, text: str, name: str) -> Any:
    """A flag without a value, for which Typer would otherwise print <bool>."""
    return flag(panel, text, " ", name)


class Command(TyperCommand):
    """Whose --help is shown like any other switch."""

    def get_help_option(self, ctx: Any) -> Any:
        if option := super().get_help_option(ctx):
            option.metavar = " "
        return option


def _column(panel: str, text: str) -> Any:
    return flag(panel, f"{text} Repeats.", "COL")


Columns = list[str] | None
Data = Annotated[
    Path, Argument(metavar="DATA", help="A table (CSV, TSV, Parquet, Excel, SPSS and more), vectors, or images.")
]
Run = Annotated[Path, Argument(metavar="RUN", help="A folder written by `veilset fit`.")]
OutFolder = Annotated[Path, flag(None, "The folder to write.", "FOLDER", "--out")]
OutFile = Annotated[Path, flag(None, "The file to write: .csv, .tsv, .parquet, .sav, .dta or .xlsx.", "FILE", "--out")]
Overwrite = Annotated[bool, switch(None, "Replace an earlier result in --out.", "--overwrite")]
Force = Annotated[bool, switch(None, "Write although no PASS covers the release or these rows.", "--force")]
Release = Annotated[
    str | None,
    flag(
        None,
        "score, features, columns or vector. By default a table gives a score with --target, and else its columns.",
        "KIND",
    ),
]

Sensitive = Annotated[Columns, _column(COLUMNS, "Must stay private.")]
Target = Annotated[Columns, _column(COLUMNS, "Must stay predictable.")]
Id = Annotated[Columns, _column(COLUMNS, "Goes with the release, for joins.")]
Keep = Annotated[Columns, _column(COLUMNS, "Released unchanged, and attacked with the rest.")]
Ignore = Annotated[Columns, _column(COLUMNS, "Left out altogether.")]
Group = Annotated[Columns, _column(COLUMNS, "Says which rows are one person's or household's.")]
Weight = Annotated[
    str | None, flag(COLUMNS, "A survey's sampling weight. Altered only where it leaks, and never with --keep.", "COL")
]
Stratum = Annotated[str | None, flag(COLUMNS, "A survey's strata. Its standard errors are kept.", "COL")]
Cluster = Annotated[str | None, flag(COLUMNS, "A survey's primary sampling units, within the strata.", "COL")]
Labels = Annotated[
    Path | None, flag(COLUMNS, "A second table that holds the columns above. Joined on --id, or by position.", "FILE")
]
Known = Annotated[Columns, _column(RECIPIENT, "They have it already: judge what the release adds.")]
Quasi = Annotated[Columns, _column(RECIPIENT, "They could look it up: it is released, and counts as known.")]

Limit = Annotated[
    float | None,
    flag(LIMITS, "How well an attacker may do, where 0.5 is a coin toss. By default 0.6, or the run's.", "AUC"),
]
Exposure = Annotated[
    float | None,
    flag(LIMITS, "How many times an attacker's odds may improve for anyone. By default 10; more above AUC 0.6.", "N"),
]
Effort = Annotated[str, flag(SEARCH, "quick, normal or thorough.", "LEVEL")]
Seed = Annotated[int, flag(SEARCH, "The same seed, data and settings give the same result.", "N")]


def for_images(text: str, metavar: str = "N") -> Any:
    return flag(IMAGES, text, metavar)


Device = Annotated[str, for_images("auto, cpu, cuda or mps.", "NAME")]
SkipBroken = Annotated[bool, switch(IMAGES, "Go on without broken or missing images.", "--skip-broken")]


def images(
    encoder: Annotated[str | None, for_images("small, unet, facebook/dinov2-small, or a timm model.", "NAME")] = None,
    image_size: Annotated[int | None, for_images("The side in pixels to which images are resized.")] = None,
    radius: Annotated[float | None, for_images("How much detail the filter lets through, from 0 to 1.")] = None,
    coefficients: Annotated[int | None, for_images("How many numbers to send, instead of a radius.")] = None,
    bits: Annotated[int | None, for_images("Bits for each of those numbers, 1 to 8.")] = None,
    epochs: Annotated[int | None, for_images("Passes over the fitting images.")] = None,
    device: Device = "auto",
    processes: Annotated[int, for_images("Train on this many GPUs or CPU processes.")] = 1,
    gallery: Annotated[
        bool, switch(IMAGES, "Put originals and their reconstructions in the report.", "--gallery")
    ] = False,
    skip_broken: SkipBroken = False,
) -> ImageOptions:
    return ImageOptions(
        encoder, image_size, radius, coefficients, bits, epochs, cast(Any, device), processes, gallery, skip_broken
    )


def experiments(
    method: Annotated[
        list[str] | None, for_images("all, raw, noise, lp, unet, disco, paper or auto. Repeats.", "NAME")
    ] = None,
    ablation: Annotated[list[str] | None, for_images("radius, high-pass or bits. Repeats.", "NAME")] = None,
    rows: Annotated[int | None, for_images("Use at most this many images.")] = None,
    noise_variance: Annotated[float | None, for_images("By default 0.64 up to 32 px, and 4 above.")] = None,
) -> Experiments:
    return Experiments(cast(Any, method or ()), cast(Any, ablation or ()), rows, noise_variance)


def reading(
    encoding: Annotated[str | None, flag(READING, "For text that is not UTF-8, UTF-16 or cp1252.", "NAME")] = None,
    separator: Annotated[str | None, flag(READING, "The character between cells, or tab.", "CHAR")] = None,
    decimal: Annotated[str | None, flag(READING, "The decimal mark: a point or a comma.", "CHAR")] = None,
    date_format: Annotated[str | None, flag(READING, "How dates are written, such as %d/%m/%Y.", "FORMAT")] = None,
    header_row: Annotated[int | None, flag(READING, "The line that holds the column names.", "N")] = None,
    columns: Annotated[str | None, flag(READING, "Names for a file without a header.", "A,B,C")] = None,
    sheet: Annotated[str | None, flag(READING, "The sheet of a workbook.", "NAME")] = None,
    category: Annotated[Columns, _column(READING, "Holds codes, not amounts.")] = None,
    number: Annotated[Columns, _column(READING, "Holds amounts, not codes.")] = None,
    missing: Annotated[
        list[str] | None, flag(READING, "Stands for no answer: 99, or age=99 in one column. Repeats.", "VALUE")
    ] = None,
) -> ReadOptions:
    names = tuple(name.strip() for name in columns.split(",")) if columns else ()
    separator = "\t" if separator in ("\\t", "tab") else separator
    repeated = (tuple(values or ()) for values in (category, number, missing))
    return ReadOptions(encoding, separator, decimal, date_format, header_row, names, sheet, *repeated)


def with_flags(*groups: Callable[..., Any]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Gives a command the flags of each group. Its parameter of the group's name gets what the group returns."""

    def extend(command: Callable[..., None]) -> Callable[..., None]:
        flags = {group: signature(group).parameters for group in groups}

        @wraps(command)
        def extended(**given: Any) -> None:
            built = {group.__name__: group(**{name: given.pop(name) for name in flags[group]}) for group in groups}
            command(**given, **{name: value for name, value in built.items() if value is not None})

        parameters = [given for given in signature(command).parameters.values() if given.kind != given.KEYWORD_ONLY]
        parameters += [parameter for group in groups for parameter in flags[group].values()]
        extended.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        extended.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        return extended

    return extend
