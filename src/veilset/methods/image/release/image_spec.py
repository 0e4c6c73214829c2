"""What an image release is made of, apart from its two models. This is the content of obfuscator.json."""

from typing import Literal

import numpy as np
from pydantic import Field, RootModel

from veilset import limits
from veilset.data.formats import vectors
from veilset.errors import InputError
from veilset.methods.image.release import payload, spectrum
from veilset.methods.vector.release import MIDDLE_CODE
from veilset.store.description import Description, Listing, passed_through
from veilset.store.frozen import Frozen

OFF_LEVEL = 0.25  # of a step: more than a text file rounds a number by


class Target(Frozen):
    name: str
    classes: tuple[str, ...] | None  # None for a number

    @property
    def outputs(self) -> int:
        return len(self.classes) if self.classes else 1


class ImageSpec(Frozen):
    encoder: str
    size: int = Field(ge=1, le=limits.IMAGE_SIDE)
    resize: Literal["central square, antialiased bilinear"] = "central square, antialiased bilinear"
    mean: tuple[float, float, float]  # the client model applies (pixel / 255 − mean) / std itself
    std: tuple[float, float, float]
    waves: tuple[spectrum.Wave, ...] = Field(min_length=1, max_length=limits.COEFFICIENTS)
    bits: Literal[1, 2, 3, 4, 5, 6, 7, 8, 32]
    targets: tuple[Target, ...]
    ids: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    client_sha256: str
    server_sha256: str

    @property
    def columns(self) -> list[str]:
        return [f"code_{i}" for i in range(len(self.waves))]

    @property
    def payload_bytes(self) -> int:
        return payload.size(len(self.waves), self.bits)

    @property
    def dtype(self) -> type:
        return np.float32 if self.bits == payload.FLOAT_BITS else np.uint8

    def render(self, codes: np.ndarray) -> np.ndarray:
        """The paper's low-pass images, as rows × size × size × 3 bytes."""
        images = np.tensordot(
            payload.coefficients(codes, self.bits), spectrum.basis(self.size, self.size, self.waves), 1
        )
        return np.rint(images.clip(0, 1) * 255).astype(np.uint8).transpose(0, 2, 3, 1)

    def _size_in_words(self) -> str:
        return "1 byte" if self.payload_bytes == 1 else f"{self.payload_bytes} bytes"

    def describe(self) -> Description:
        each = "a 32-bit float" if self.bits == payload.FLOAT_BITS else f"one of {2**self.bits} levels"
        rows = [
            (
                name,
                f"{spectrum.COLOUR_NAMES[wave.colour]}, "
                + (f"{wave.phase}({wave.down}, {wave.across})" if wave.down or wave.across else "mean"),
            )
            for name, wave in zip(self.columns, self.waves, strict=True)
        ]
        count = len(self.waves)
        notes = [
            f"Each photo becomes {self._size_in_words()}: {count} coefficient{'s, each' if count > 1 else ','} {each}.",
            f"The server predicts: {', '.join(target.name for target in self.targets)}.",
            *passed_through(self.keep, self.ids),
        ]
        is_filtered = self.bits == payload.FLOAT_BITS  # as only the paper's method is
        made = "lowest frequencies" if is_filtered else "learned codes"
        formula = f"{made} of {self.encoder}(photo at {self.size} × {self.size} px)"
        of = "colour, wave" if is_filtered else "the wave that each is drawn as, for the attacks on images"
        return Description(
            formulas=[("payload", formula)], tables=[Listing(name="codes", of=of, rows=rows)], notes=notes
        )


class VectorSpec(ImageSpec):
    """Of a client whose codes are the numbers of a vector. Its waves only draw them."""

    steps: tuple[float, ...]  # between two codes, for each number
    input_width: int  # of the backbone's embedding

    @property
    def columns(self) -> list[str]:
        return [vectors.COLUMN]

    def decode(self, codes: np.ndarray) -> np.ndarray:
        """The vectors that rows of codes stand for."""
        return (codes.astype(np.float32) - MIDDLE_CODE) * np.array(self.steps, np.float32)

    def encode(self, matrix: np.ndarray) -> np.ndarray:
        """The codes of released vectors."""
        steps = np.array(self.steps)
        levels = np.divide(matrix, steps, out=np.full(matrix.shape, 0.5), where=steps > 0) + MIDDLE_CODE
        if not ((np.abs(levels - np.rint(levels)) < OFF_LEVEL) & (np.abs(levels - MIDDLE_CODE) < 128)).all():
            raise InputError("The vectors are not this release's. Make them with this run.")
        return np.rint(levels).astype(np.uint8)

    def describe(self) -> Description:
        formula = (
            f"a vector of length {len(self.steps)}, from the {self.input_width:,} numbers of "
            f"{self.encoder}(photo at {self.size} × {self.size} px)"
        )
        notes = [
            f"Each photo becomes {self._size_in_words()}: a frozen backbone embeds "
            "it, and a learned map gives each number one of 256 levels.",
            *([f"The server predicts: {', '.join(target.name for target in self.targets)}."] if self.targets else []),
            *passed_through(self.keep, self.ids),
        ]
        return Description(formulas=[(vectors.COLUMN, formula)], tables=[], notes=notes)


class AnySpec(RootModel[VectorSpec | ImageSpec]):
    """As an exported client holds it."""
