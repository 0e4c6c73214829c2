"""The client as one ONNX file, with the contract that an app must keep and vectors to test it with."""

import base64
import io
import json
from importlib.resources import files
from pathlib import Path

import numpy as np
from PIL import Image

from veilset.data.formats import pixels
from veilset.methods.image.release.image_spec import VectorSpec
from veilset.methods.image.release.obfuscator import SPEC_KEY, Obfuscator
from veilset.methods.vector.release import MIDDLE_CODE
from veilset.store import onnx_model, run_folder

OPENINGS = (b"# From a photo to a payload", b'[\n {\n  "png": ')  # of the contract and of the vectors
AS_VECTOR = """
Another runtime may round a code to its neighbour. The vector that `veilset apply` writes is (code − {middle}) × step,
with these steps: {steps}
"""


def model_file(obfuscator: Obfuscator) -> bytes:
    model = onnx_model.parse(obfuscator.stored.files[run_folder.CLIENT], run_folder.CLIENT)
    model.metadata_props.add(key=SPEC_KEY, value=obfuscator.spec.model_dump_json())
    model.metadata_props.add(key=run_folder.RELEASE_KEY, value=obfuscator.hash)
    return model.SerializeToString()


def contract(obfuscator: Obfuscator) -> str:
    spec = obfuscator.spec
    packing = (
        "Write each code as a little-endian 32-bit float."
        if spec.dtype is np.float32
        else f"Write each code in {spec.bits} bits, the highest bit first, and fill the last byte with zeros."
    )
    return (
        (files(__package__) / "contract.md")
        .read_text(encoding="utf-8")
        .format(
            size=spec.size,
            count=len(spec.waves),
            dtype=spec.dtype.__name__,
            packing=packing,
            bytes=spec.payload_bytes,
            release=obfuscator.hash,
        )
    ) + (AS_VECTOR.format(middle=MIDDLE_CODE, steps=list(spec.steps)) if isinstance(spec, VectorSpec) else "")


def vectors(obfuscator: Obfuscator) -> str:
    """Made-up pictures that are square, wide, tall, tiny and partly transparent."""
    rng, size = np.random.default_rng(0), obfuscator.spec.size
    cases = []
    for width, height, channels in ((size, size, 3), (151, 97, 3), (90, 133, 3), (13, 11, 3), (80, 80, 4)):
        image = Image.fromarray(rng.integers(256, size=(6, 6, channels), dtype=np.uint8)).resize((width, height))
        if channels == 4:  # clear or opaque, since decoders round what lies between in their own ways
            image.putalpha(image.getchannel("A").point(lambda alpha: 255 * (alpha > 127)))
        buffer = io.BytesIO()
        image.save(buffer, "PNG")
        square = pixels.square(pixels.decode(buffer.getvalue()), size)
        cases.append(
            {
                "png": base64.b64encode(buffer.getvalue()).decode(),
                "pixels": base64.b64encode(square.tobytes()).decode(),
                "codes": obfuscator.client.codes(square[None])[0].tolist(),
                "payload": obfuscator.client.payload(buffer.getvalue()).hex(),
            }
        )
    return json.dumps(cases, indent=1)


def companions(obfuscator: Obfuscator) -> dict[str, bytes]:
    """The files that go beside a client, by their endings."""
    return {".contract.md": contract(obfuscator).encode(), ".vectors.json": vectors(obfuscator).encode()}


def is_exported(path: Path) -> bool:
    """Whether this module made the file, for any release."""
    with path.open("rb") as file:
        return (
            SPEC_KEY.encode() in file.read() if path.suffix.lower() == ".onnx" else file.read(64).startswith(OPENINGS)
        )
