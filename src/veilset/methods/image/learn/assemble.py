"""The files of an image release: a backbone and a head as one client, a server, and their description."""

from typing import Any

import onnx

from veilset.data.dataset import Dataset
from veilset.methods.image.learn.embedding import Embedder
from veilset.methods.image.release.image_spec import ImageSpec, Target
from veilset.methods.vector.release import CODES, VECTORS
from veilset.store import run_folder


def _client(backbone: bytes, head: bytes) -> bytes:
    """It names the embedding's shape, by which the head can be cut out again."""
    first, second = (onnx.load_model_from_string(graph) for graph in (backbone, head))
    second.ir_version = first.ir_version
    embedding = second.graph.input[0]
    model = onnx.compose.merge_models(first, second, [(VECTORS, VECTORS)], prefix2="head/", name="client")
    graph = model.graph
    del graph.value_info[:], graph.output[:]
    graph.node.append(onnx.helper.make_node("Identity", [f"head/{CODES}"], [CODES]))
    graph.output.extend(output for output in second.graph.output if output.name == CODES)
    graph.value_info.append(embedding)
    graph.ClearField("doc_string")
    return model.SerializeToString()


def files(
    spec_type: type[ImageSpec], data: Dataset, backbone: Embedder, head: bytes, server: bytes, **fields: Any
) -> dict[str, bytes]:
    """`head` leads from the backbone's `vectors` to `codes`. `fields` are the rest of the spec."""
    client = _client(backbone.graph, head)
    spec = spec_type(
        size=backbone.size,
        mean=backbone.mean,
        std=backbone.std,
        targets=tuple(
            Target(name=label.name, classes=label.groups if label.values is None else None) for label in data.targets
        ),
        ids=data.roles.id,
        keep=data.roles.keep,
        client_sha256=run_folder.digest(client),
        server_sha256=run_folder.digest(server),
        **fields,
    )
    description = spec.model_dump_json().encode()
    return {run_folder.OBFUSCATOR: description, run_folder.CLIENT: client, run_folder.SERVER: server}
