"""The paper's circular low-pass filter as a matrix product.

A real image's kept frequencies are a short list of cosine and sine waves in each of three colour directions. The
coefficients of those waves are the payload, and their sum is the paper's low-pass image.
"""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

# Grey, red against blue, green against magenta. They are orthogonal, so all three together are the filter on RGB.
COLOURS = np.array([[1, 1, 1], [1, 0, -1], [-1, 2, -1]]) / np.sqrt([[1.0], [2 / 3], [2.0]])
COLOUR_NAMES = ("grey", "red-blue", "green-magenta")


class Wave(NamedTuple):
    down: int  # cycles over the height
    across: int
    phase: Literal["cos", "sin"]
    colour: Literal[0, 1, 2]


def _by_radius(height: int, width: int) -> Iterator[tuple[float, Wave]]:
    """Every wave, the lowest first, with its distance from the centre, where the corner is 1."""
    down, across = np.meshgrid(np.fft.fftfreq(height, 1 / height), np.fft.fftfreq(width, 1 / width), indexing="ij")
    down, across = np.rint(down).astype(int).ravel(), np.rint(across).astype(int).ravel()
    for i in np.lexsort((np.abs(down), down**2 + across**2)):
        y, x = int(down[i]), int(across[i])
        frequency, mirrored = (y % height, x % width), (-y % height, -x % width)
        if frequency <= mirrored:  # a frequency and its mirror image are one real wave
            radius = float(np.hypot(y, x) / np.hypot(height / 2, width / 2))
            for phase in ("cos",) if frequency == mirrored else ("cos", "sin"):
                yield from ((radius, Wave(y, x, phase, colour)) for colour in (0, 1, 2))  # type: ignore[arg-type]


def within(height: int, width: int, radius: float) -> tuple[Wave, ...]:
    return tuple(wave for distance, wave in _by_radius(height, width) if distance <= radius)


def lowest(height: int, width: int, count: int) -> tuple[Wave, ...]:
    return tuple(wave for (_, wave), _ in zip(_by_radius(height, width), range(count), strict=False))


def basis(height: int, width: int, waves: Sequence[Wave]) -> np.ndarray:
    """Waves × 3 × height × width. Each has a mean square of 1, and they are orthogonal."""
    y, x = np.arange(height)[:, None] / height, np.arange(width) / width
    images = np.empty((len(waves), 3, height, width), np.float32)
    for image, wave in zip(images, waves, strict=True):
        pattern = (np.cos if wave.phase == "cos" else np.sin)(2 * np.pi * (wave.down * y + wave.across * x))
        image[:] = COLOURS[wave.colour][:, None, None] * pattern / np.sqrt((pattern**2).mean())
    return images
