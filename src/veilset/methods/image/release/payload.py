"""Codes as bytes. A payload holds the codes and nothing else.

Quantised codes are packed from the highest bit down, and the last byte is filled with zeros. The paper's method sends
little-endian 32-bit floats.
"""

import numpy as np

from veilset.errors import InputError

FLOAT_BITS = 32
LARGEST_FLOAT = 1e3  # coefficients of an image with values from 0 to 1 are far smaller


def size(count: int, bits: int) -> int:
    return -(-count * bits // 8)


def check(codes: np.ndarray, bits: int) -> None:
    if bits == FLOAT_BITS:
        if not (np.abs(codes) <= LARGEST_FLOAT).all():
            raise InputError("The codes are not this release's coefficients. Make them with this run.")
    elif not ((codes >= 0) & (codes < 2**bits) & (codes == np.floor(codes))).all():
        raise InputError(f"The codes are not whole numbers from 0 to {2**bits - 1}. Make them with this run.")


def coefficients(codes: np.ndarray, bits: int) -> np.ndarray:
    """Of the low-pass image, whose values run from 0 to 1. Levels spread evenly around mid-grey."""
    if bits == FLOAT_BITS:
        return codes.astype(np.float32)
    values = ((codes + 0.5) / 2**bits - 0.5) / np.sqrt(codes.shape[1])
    values[:, 0] += 0.5
    return values.astype(np.float32)


def pack(codes: np.ndarray, bits: int) -> list[bytes]:
    if bits == FLOAT_BITS:
        return [row.tobytes() for row in codes.astype("<f4")]
    digits = np.unpackbits(codes.astype(np.uint8)[:, :, None], axis=2)[:, :, 8 - bits :]
    return [row.tobytes() for row in np.packbits(digits.reshape(len(codes), codes.shape[1] * bits), axis=1)]


def unpack(payloads: list[bytes], count: int, bits: int) -> np.ndarray:
    expected = size(count, bits)
    for position, payload in enumerate(payloads, 1):
        if len(payload) != expected:
            raise InputError(f"Payload {position} has {len(payload)} bytes, and this release's have {expected}.")
    joined = np.frombuffer(b"".join(payloads), np.uint8).reshape(len(payloads), expected)
    if bits == FLOAT_BITS:
        codes = joined.view("<f4")
        check(codes, bits)
        return codes
    digits = np.unpackbits(joined, axis=1)
    if digits[:, count * bits :].any():
        raise InputError("A payload has bits set beyond its codes, so it was not made by this release.")
    weights = 1 << np.arange(bits - 1, -1, -1)
    return (digits[:, : count * bits].reshape(len(payloads), count, bits) @ weights).astype(np.uint8)
