"""The map of a vector release as one ONNX file, which says how to run it."""

from pathlib import Path

from veilset.methods.method import OnnxExport
from veilset.methods.vector.release import CODES, EMBEDDING, MAP, MIDDLE_CODE, NOISE, VECTORS, VectorMap
from veilset.store import onnx_model, run_folder

STEPS_KEY = "veilset.steps"
HOLDS_PREDICTOR = (
    "The map contains a predictor of the sensitive attribute: whoever has the file can read the attribute from "
    "original vectors. Run it on your side, and never send it to the recipient."
)
NEEDS_NOISE = (
    f"The map has a second input, '{NOISE}', and the verdict holds only if that gets standard normal draws which are "
    "secret, and the same whenever a vector is. The file holds no key: `run.vectors.map.draws(rows, run.vectors.key)` "
    "gives those of `apply`."
)


def exported(vector_map: VectorMap, release_hash: str) -> OnnxExport:
    model = onnx_model.parse(vector_map.graph, MAP)
    notices = (HOLDS_PREDICTOR, NEEDS_NOISE) if vector_map.noise else (HOLDS_PREDICTOR,)
    model.doc_string = (
        f"Give '{VECTORS}' as finite floats. '{EMBEDDING}' is the release. '{CODES}' is the same in a byte a number: "
        f"(code − {MIDDLE_CODE}) × the number's entry in {STEPS_KEY}. {' '.join(notices)}"
    )
    model.metadata_props.add(key=STEPS_KEY, value=str(list(vector_map.steps)))
    model.metadata_props.add(key=run_folder.RELEASE_KEY, value=release_hash)
    return OnnxExport(MAP, model.SerializeToString(), _is_exported, {}, notices)


def _is_exported(path: Path) -> bool:
    return STEPS_KEY.encode() in path.read_bytes()
