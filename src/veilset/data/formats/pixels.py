"""From an image file to the square of pixels that an encoder reads. This is the only place that does it."""

import hashlib
import io
import struct
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image
from pillow_heif import register_heif_opener

from veilset import limits
from veilset.data.formats.image_sets import Encoded, ImageSet
from veilset.errors import InputError
from veilset.progress import Progress

register_heif_opener()
FORMATS = ("JPEG", "PNG", "WEBP", "HEIF", "AVIF", "BMP", "GIF", "TIFF")
TOO_LARGE = f"it has more than {limits.IMAGE_PIXELS:,} pixels"
OVERSHOOT = 1.25  # filters leave floats a little outside their range
FAINT = 1 / 16  # floats that all lie below this share of their range would be nearly black
GUESSED_RANGE = "veilset: guessed range"  # a key of an image's info
TURNS = {  # by EXIF orientation
    "2": Image.Transpose.FLIP_LEFT_RIGHT,
    "3": Image.Transpose.ROTATE_180,
    "4": Image.Transpose.FLIP_TOP_BOTTOM,
    "5": Image.Transpose.TRANSPOSE,
    "6": Image.Transpose.ROTATE_270,
    "7": Image.Transpose.TRANSVERSE,
    "8": Image.Transpose.ROTATE_90,
}


def _grey_levels(values: np.ndarray) -> tuple[np.ndarray, bool]:
    """Levels from 0 to 255, and whether their range had to be guessed, as the usual one would leave them blank."""
    is_float, finite = values.dtype.kind == "f", values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    usual = 1 if is_float else 65_535
    if is_float:
        scales = [scale for scale in (1, 255, 4_095, 65_535) if high <= scale * OVERSHOOT][:1]
    elif high <= 65_535 and not (finite % 257).any():  # eight bits, widened
        scales = [usual]
    else:
        scales = [scale for scale in (255, 4_095, 65_535) if high <= scale][:1]
    if low == high:
        black, white = 0.0, scales[0] if scales else high
    elif scales and low >= scales[0] * (1 - OVERSHOOT) and (not is_float or high > scales[0] * FAINT):
        black, white = 0.0, scales[0]
    else:
        black, white = low, high
    levels = (np.nan_to_num(values, posinf=white, neginf=black) - np.float32(black)) * (255 / (white - black))
    return np.rint(levels).clip(0, 255), (black, white) != (0, usual)


def _flatten(image: Image.Image, *, is_deep: bool = False) -> Image.Image:
    """Eight-bit RGB, with transparent parts white. Of `is_deep` colours, Pillow has kept the upper 8 bits of 16."""
    is_guess = False
    if image.mode.startswith("I") or image.mode == "F":
        values = np.asarray(image)
        levels, is_guess = _grey_levels(values)
        hidden = values == image.info.get("transparency", np.nan)
        image = Image.fromarray(np.where(hidden, 255, levels).astype(np.uint8))
    elif is_deep and image.mode == "RGB" and 0 < np.asarray(image).max() < 16:  # twelve bits
        image, is_guess = image.point(lambda level: level * 17), True
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("RGB")
    image.info[GUESSED_RANGE] = is_guess
    return image


def _upright(image: Image.Image) -> Image.Image:
    """Pillow's exif_transpose would write the other tags back, and fail on any that has a wrong type."""
    image.load()
    orientation = str(image.getexif().get(ExifTags.Base.Orientation))
    return image.transpose(TURNS[orientation]) if orientation in TURNS else image


def decode(source: Encoded | Image.Image) -> Image.Image:
    """Upright RGB. The error's text completes the words 'cannot be read, as'."""
    if source is None or (isinstance(source, Path) and not source.is_file()):
        raise InputError("it is missing")
    if isinstance(source, Image.Image):
        return _flatten(_upright(source))
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(source if isinstance(source, Path) else io.BytesIO(source), formats=FORMATS) as image,
        ):
            if image.width * image.height <= limits.IMAGE_PIXELS:
                is_deep = any("RGB;16" in str(tile.args) for tile in image.tile)
                return _flatten(_upright(image), is_deep=is_deep)
    except Image.DecompressionBombError as error:
        raise InputError(TOO_LARGE) from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, TypeError, LookupError, struct.error) as error:
        raise InputError("it is cut short or is no image") from error
    raise InputError(TOO_LARGE)


def square(image: Image.Image, size: int) -> np.ndarray:
    """The central square, resized with Pillow's antialiased bilinear filter, as size × size × 3 bytes."""
    side = min(image.size)
    left, top = (image.width - side) // 2, (image.height - side) // 2
    return np.asarray(image.crop((left, top, left + side, top + side)).resize((size, size), Image.Resampling.BILINEAR))


def usual_side(images: ImageSet) -> int:
    sides = []
    for source in islice(images.images(), 50):
        try:
            sides.append(min(decode(source).size))
        except InputError:
            continue  # reported when all images are read
    return int(np.median(sides)) if sides else 64


def squares(images: ImageSet, size: int, progress: Progress, *, skip_broken: bool) -> Iterator[np.ndarray | None]:
    """One item for each row, which is None for a broken image that may be skipped."""
    broken: list[str] = []
    count = guessed = 0
    for row, source in enumerate(progress.track(images.images(), "Reading images", images.labels.height)):
        try:
            image = decode(source)
            pixels, guessed = square(image, size), guessed + image.info[GUESSED_RANGE]
        except InputError as error:
            pixels, count = None, count + 1
            if len(broken) < limits.LISTED:
                broken.append(f"{images.name(row)}, as {error}")
        if not count or skip_broken:
            yield pixels
        elif count == limits.LISTED:
            break
    if count and not skip_broken:
        raise InputError(f"Images cannot be read: {'; '.join(broken)}. Repair them, or pass --skip-broken.")
    if count:
        progress.notice(f"Skipped {count:,} images that cannot be read.", private="; ".join(broken))
    if guessed:
        progress.notice(
            f"{guessed:,} images of 16 bits or floats would have been nearly blank, so the range of each was guessed "
            "from its own values. To give all one scale, save them with 8 bits."
        )


@dataclass(frozen=True)
class PixelFile:
    """Resized images on disk, so that a set may be larger than memory."""

    path: Path
    size: int
    places: np.ndarray | None = None  # of each row in the file, where only some of its images are in use
    file_column: str | None = None  # of the labels, that names the images' files

    def subset(self, rows: np.ndarray) -> "PixelFile":
        return replace(self, places=rows if self.places is None else self.places[rows])

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        rows = rows if self.places is None else self.places[rows]
        batch = np.empty((len(rows), self.size, self.size, 3), np.uint8)
        with self.path.open("rb", buffering=0) as file:
            for image, row in zip(batch, rows, strict=True):
                file.seek(int(row) * image.nbytes)
                file.readinto(image.data)
        return batch

    def digests(self, rows: np.ndarray) -> list[bytes]:
        images = (image for part in np.array_split(rows, len(rows) // 256 + 1) for image in self[part])
        return [hashlib.blake2b(image.data, digest_size=16).digest() for image in images]

    def write(self, images: Iterator[np.ndarray | None]) -> np.ndarray:
        """Returns the rows that were written."""
        rows = []
        with self.path.open("wb") as file:
            for row, pixels in enumerate(images):
                if pixels is not None:
                    file.write(pixels.tobytes())
                    rows.append(row)
        return np.array(rows, int)
