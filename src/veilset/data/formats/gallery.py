"""Rows of images side by side."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image

SHOWN = 8  # images in a row
SIDE, GAP = 104, 6  # pixels


def gallery(rows: Sequence[np.ndarray]) -> bytes:
    """A PNG. Each row is images × height × width × 3 bytes."""
    sheet = Image.new("RGB", (SHOWN * (SIDE + GAP), len(rows) * (SIDE + GAP)), "white")
    for down, images in enumerate(rows):
        for across, image in enumerate(images[:SHOWN]):
            sheet.paste(Image.fromarray(image).resize((SIDE, SIDE)), (across * (SIDE + GAP), down * (SIDE + GAP)))
    return as_png(sheet)


def as_png(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return buffer.getvalue()
