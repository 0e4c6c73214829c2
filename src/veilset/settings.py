"""What a user can set, checked once."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

from veilset import limits
from veilset.errors import refuse

Effort = Literal["quick", "normal", "thorough"]
Approach = Literal["auto", "paper"]
Compared = Literal["raw", "noise", "lp", "unet", "disco", "paper", "auto"]
Ablation = Literal["radius", "high-pass", "bits"]
OnDrift = Literal["fail", "warn"]
Device = Literal["auto", "cpu", "cuda", "mps"]

USUAL_EXPOSURE = 10.0  # up to an AUC limit of 0.60: even odds may become ten to one, and no more


def _one_of(flag: str, value: str, choices: tuple[str, ...]) -> list[str]:
    return [] if value in choices else [f"{flag} cannot be '{value}'. Choose from: {', '.join(choices)}."]


def _between(flag: str, value: float | None, low: float, high: float) -> list[str]:
    return [] if value is None or low <= value <= high else [f"{flag} must lie between {low} and {high}."]


def check_on_drift(value: str) -> None:
    refuse(_one_of("--on-drift", value, get_args(OnDrift)))


@dataclass(frozen=True)
class Settings:
    """Of one fit or audit."""

    max_attack_auc: float = 0.60
    effort: Effort = "normal"
    method: Approach = "auto"
    seed: int = 0
    use_sensitive: bool = False
    margin: float | None = None
    max_exposure: float | None = None
    images: "ImageOptions" = field(default_factory=lambda: ImageOptions())
    analysis: tuple[str, ...] = ()  # formulas of regressions

    def __post_init__(self) -> None:
        problems = _one_of("--effort", self.effort, get_args(Effort))
        problems += _one_of("--method", self.method, get_args(Approach))
        problems += _between("--seed", self.seed, 0, 2**31 - 1)
        if not 0.5 < self.max_attack_auc <= 1:
            problems.append("--max-attack-auc must be above 0.5 (a coin toss) and at most 1. Try 0.60.")
        else:
            problems += _between("--margin", self.margin, 0, round(self.max_attack_auc - 0.5, 6))
        problems += _between("--max-exposure", self.max_exposure, 1, 10**9)
        refuse(problems)

    @property
    def exposure_limit(self) -> float:
        """Unless it is given, it grows in step with the advantage (AUC − 0.5) that the limit allows."""
        return self.max_exposure or round(USUAL_EXPOSURE * max((self.max_attack_auc - 0.5) / 0.1, 1), 6)


@dataclass(frozen=True)
class ImageOptions:
    """Settings for images. What is left at None follows from the data, the method and the effort.

    Args:
        encoder: `small`, `unet`, or `facebook/dinov2-small` or a timm model, whose weights are downloaded.
        size: The side in pixels to which images are resized.
        radius, coefficients: The kept frequencies: a radius from 0 (centre) to 1 (corner), or their count.
        bits: For each coefficient, 1 to 8.
        epochs: Passes over the fitting images.
        device: `auto`, `cpu`, `cuda` or `mps`.
        processes: Train on this many GPUs or CPU processes. More than one needs a script with a `__main__` guard.
        gallery: Put originals and their reconstructions in the report, which then holds photos.
        skip_broken: Go on without broken or missing images.

    Example:
        import veilset

        images = veilset.ImageOptions(encoder="small", size=32, bits=2)  # for fit(..., images=images)
    """

    encoder: str | None = None
    size: int | None = None
    radius: float | None = None
    coefficients: int | None = None
    bits: int | None = None
    epochs: int | None = None
    device: Device = "auto"
    processes: int = 1
    gallery: bool = False
    skip_broken: bool = False

    def __post_init__(self) -> None:
        problems = _one_of("--device", self.device, get_args(Device))
        problems += _between("--image-size", self.size, 16, limits.IMAGE_SIDE)
        problems += _between("--radius", self.radius, 0, 1)
        problems += _between("--coefficients", self.coefficients, 1, limits.COEFFICIENTS)
        problems += _between("--bits", self.bits, 1, 8)
        problems += _between("--epochs", self.epochs, 1, 10_000)
        problems += _between("--processes", self.processes, 1, 64)
        if self.radius is not None and self.coefficients is not None:
            problems.append("--radius and --coefficients both set the kept frequencies. Give one of them.")
        refuse(problems)


@dataclass(frozen=True)
class Experiments:
    """What `compare` runs on images. With no method and no ablation named, it runs every method.

    Args:
        methods: `all`, or any of `raw`, `noise`, `lp`, `unet`, `disco`, `paper` and `auto`.
        ablations: Any of `radius`, `high-pass` and `bits`.
        rows: The most images to use.
        noise_variance: Of the `noise` method. By default 0.64 up to 32 px, and 4 above.

    Example:
        import veilset

        experiments = veilset.Experiments(methods=["raw", "auto"], rows=5000)  # for compare(..., experiments=...)
    """

    methods: Sequence[Compared | Literal["all"]] = ()
    ablations: Sequence[Ablation] = ()
    rows: int | None = None
    noise_variance: float | None = None

    def __post_init__(self) -> None:
        for flag in ("methods", "ablations"):
            given = getattr(self, flag)
            names = (name.strip().lower() for name in ([given] if isinstance(given, str) else given))
            names = ({"u-net": "unet", "veilset": "auto"}.get(name, name) for name in names)  # as reports call them
            object.__setattr__(self, flag, tuple(dict.fromkeys(names)))
        problems = [text for name in self.methods for text in _one_of("--method", name, ("all", *get_args(Compared)))]
        problems += [text for name in self.ablations for text in _one_of("--ablation", name, get_args(Ablation))]
        problems += _between("--rows", self.rows, limits.FEWEST_ROWS, 10**9)
        problems += _between("--noise-variance", self.noise_variance, 0, 1000)
        refuse(problems)

    @property
    def kinds(self) -> Sequence[str]:
        return get_args(Compared) if "all" in self.methods or not (self.methods or self.ablations) else self.methods


@dataclass(frozen=True)
class ReadOptions:
    """Answers for a file that is ambiguous by itself. What is left out is inferred.

    Args:
        encoding: Of a text file that is not UTF-8, UTF-16 or cp1252.
        separator: The character between cells.
        decimal: The decimal mark, `.` or `,`.
        date_format: Such as `%d/%m/%Y`.
        header_row: The line that holds the column names, counted from 1.
        columns: Names for a file without a header.
        sheet: The sheet of a workbook.
        categories: Columns that hold codes, not numbers.
        numbers: Columns that hold numbers, not codes.
        missing: What stands for no answer: each a `VALUE` for all columns, or `COL=VALUE`.

    Example:
        import veilset

        reading = veilset.ReadOptions(separator=",", missing=("hours=-1",))
        released = veilset.apply("run", "loans.csv", reading=reading)
    """

    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    header_row: int | None = None
    columns: tuple[str, ...] = ()
    sheet: str | None = None
    categories: tuple[str, ...] = ()
    numbers: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        problems = _one_of("--decimal", self.decimal or ".", (".", ","))
        problems += _between("--header-row", self.header_row, 1, 1000)
        if self.separator is not None and len(self.separator) != 1:
            problems.append("--separator takes one character, such as ';'.")
        refuse(problems)


DEFAULT_READING = ReadOptions()
DEFAULT_IMAGES = ImageOptions()
DEFAULT_EXPERIMENTS = Experiments()
