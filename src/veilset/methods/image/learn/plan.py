"""From a user's settings to everything that training needs to know."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from veilset import limits
from veilset.data.labels.label import Label
from veilset.errors import InputError
from veilset.methods.image.networks import backbones
from veilset.methods.image.networks.training import BATCH, images_to_train_on
from veilset.methods.image.release import payload, spectrum
from veilset.progress import Progress
from veilset.settings import Approach, ImageOptions, Settings

MOST_PAYLOAD_BYTES, MOST_BITS = 32, 4
RINGS = (3, 15, 27)  # coefficients within the three smallest radii


@dataclass(frozen=True)
class EncoderPlan:
    method: Approach | Literal["unet", "disco"]
    encoder: str
    size: int
    waves: tuple[spectrum.Wave, ...]
    counts: tuple[int, ...]  # candidates keep this many of the first waves
    bits: tuple[int, ...]
    steps: int
    seed: int
    aims: tuple[float, ...]  # the attack AUC to stay under, for each sensitive column
    high_pass: float | None = None  # the radius of a filter after the plain U-Net
    limit: float = 1.0  # the attack AUC that no single group may pass
    batch: int = BATCH


def encoder_of(settings: Settings, options: ImageOptions) -> str:
    if settings.use_sensitive:
        raise InputError("--use-sensitive is for tables: an encoder reads nothing but the photo. Leave it out.")
    if settings.method == "paper" and (options.encoder not in (None, backbones.UNET) or options.bits):
        raise InputError(
            "The paper's method has a U-Net and sends floats. Leave out --encoder and --bits, or --method paper."
        )
    name = backbones.UNET if settings.method == "paper" else options.encoder or backbones.DEFAULT
    backbones.check_name(name)
    return name


def size_of(settings: Settings, encoder: str, usual_side: int) -> int:
    """Pretrained networks gain from seeing small images enlarged; the others do not."""
    most = 224 if settings.method == "paper" else 128 if settings.effort == "thorough" else 64
    is_pretrained = encoder not in (backbones.SMALL, backbones.UNET)
    return max(min(most, usual_side * (2 if is_pretrained else 1)), 32 if is_pretrained else 16)


def scores_for(label: Label) -> int:
    """The coefficients that it takes to carry a prediction of the label."""
    return 1 if label.values is not None or len(label.groups) == 2 else len(label.groups)


def papers_radius(size: int) -> float:
    """0.05 at 32 px and 0.01 at 224 px. Other sizes keep the same frequencies."""
    return 0.05 * 32 / size if size <= 32 else 0.01 * 224 / size


def waves_of(
    settings: Settings, options: ImageOptions, size: int, progress: Progress
) -> tuple[spectrum.Wave, ...] | None:
    """The kept frequencies, unless they are left to be chosen."""
    if options.coefficients:
        return spectrum.lowest(size, size, options.coefficients)
    if options.radius is None and settings.method != "paper":
        return None
    radius = options.radius if options.radius is not None else papers_radius(size)
    waves = spectrum.within(size, size, radius)
    if len(waves) > limits.COEFFICIENTS:
        raise InputError(
            f"Radius {radius:g} keeps {len(waves):,} coefficients, and the limit is {limits.COEFFICIENTS}. Lower it."
        )
    if len(waves) == 3:
        progress.notice(
            f"At {size} px, radius {radius:g} keeps only the mean colour. From {1.42 / size:.4f} it keeps more."
        )
    return waves


def _bits_to_try(settings: Settings, options: ImageOptions, coefficients: int) -> tuple[int, ...]:
    if settings.method == "paper":
        return (payload.FLOAT_BITS,)
    if options.bits:
        return (options.bits,)
    fitting = [bits for bits in range(1, MOST_BITS + 1) if payload.size(coefficients, bits) <= MOST_PAYLOAD_BYTES]
    return tuple(fitting) or (1,)


def make_plan(
    settings: Settings,
    options: ImageOptions,
    encoder: str,
    size: int,
    waves: tuple[spectrum.Wave, ...] | None,
    targets: Sequence[Label],
    rows: int,
    aims: Sequence[float],
    limit: float = 1.0,
) -> EncoderPlan:
    counts: tuple[int, ...]
    if waves is None:
        for_predictions = min(sum(map(scores_for, targets)), MOST_PAYLOAD_BYTES * 8)
        wider_rings = [ring for ring in RINGS if ring > for_predictions]
        counts = (for_predictions, *wider_rings[:2])
        waves = spectrum.lowest(size, size, counts[-1])
    else:
        counts = (len(waves),)
    bits = _bits_to_try(settings, options, counts[-1])
    steps = max(images_to_train_on(settings.effort, rows, options.epochs, encoder) // min(BATCH, rows), 1)
    return EncoderPlan(
        settings.method, encoder, size, waves, counts, bits, steps, settings.seed, tuple(aims), limit=limit
    )
