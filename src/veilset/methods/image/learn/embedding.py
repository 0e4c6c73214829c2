"""Each image's embedding by a frozen backbone, which is computed once."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import nn

from veilset.data.dataset import Dataset
from veilset.data.formats import vectors
from veilset.data.formats.pixels import PixelFile
from veilset.errors import InputError
from veilset.methods.image.learn import freeze
from veilset.methods.image.learn.embedding_cache import Cache
from veilset.methods.image.networks import embedders
from veilset.methods.image.networks.backbones import Triple
from veilset.methods.image.networks.training import Trainer, fabric_for, images_of, seeded
from veilset.methods.vector.release import VECTORS
from veilset.progress import Progress
from veilset.settings import Settings
from veilset.store import onnx_model, run_folder

CHUNK = 256  # images between two writes to the cache, and so the most that a kill loses
TOLERANCE = 0.01  # of an embedding's length. Processors differ by far less, and other images by far more


@dataclass(frozen=True)
class Embedder:
    """The part of a client that turns a photo into features, which the candidates of a fit share."""

    network: nn.Module
    size: int
    mean: Triple  # of the pixels, which `network` normalises itself
    std: Triple

    @cached_property
    def graph(self) -> bytes:
        example = torch.zeros((2, self.size, self.size, 3), dtype=torch.uint8)
        return _halved(freeze.exported(freeze.FromPixels(self.network), example, ("pixels", VECTORS)))

    @cached_property
    def model(self) -> onnx_model.Model:
        return onnx_model.Model(self.graph, "The backbone")

    @property
    def width(self) -> int:
        return self.model(np.zeros((1, self.size, self.size, 3), np.uint8)).size

    def agrees(self, pixels: PixelFile, rows: np.ndarray, vectors: np.ndarray) -> bool:
        """The audit attacks `vectors` in place of the client's own, so those from a cache or a GPU are spot-checked."""
        if not len(rows):
            return True
        sample = slice(None, None, len(rows) // onnx_model.BATCH + 1)
        wanted = self.model(pixels[rows[sample]])
        errors = np.linalg.norm(vectors[sample] - wanted, axis=1)
        return bool((errors <= TOLERANCE * np.linalg.norm(wanted, axis=1)).all())

    def chunks(self, pixels: PixelFile, rows: np.ndarray, trainer: Trainer) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Some of the rows at a time, with their embeddings."""
        for start in trainer.progress.track(range(0, len(rows), CHUNK), "Embedding images"):
            part = rows[start : start + CHUNK]
            if trainer.fabric.device.type == "cpu":
                yield part, self.model(pixels[part])
                continue
            with seeded(0):
                computed = trainer.predict(self.network, images_of(pixels), part).numpy()
            if not start and not self.agrees(pixels, part, computed):
                raise InputError("This device gives other embeddings than the client would. Pass --device cpu.")
            yield part, computed


def _halved(content: bytes) -> bytes:
    """Stores in half precision the weights that lose nothing by it. A runtime widens them when it loads the model."""
    model, casts = onnx.load_model_from_string(content), []
    for tensor in model.graph.initializer:
        values, name = numpy_helper.to_array(tensor), tensor.name
        if values.dtype == np.float32 and values.ndim > 1 and (values.astype(np.float16) == values).all():
            tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float16), f"{name}/half"))
            casts.append(helper.make_node("Cast", [tensor.name], [name], to=TensorProto.FLOAT))
    for cast in casts:
        model.graph.node.insert(0, cast)
    return model.SerializeToString()


@lru_cache(maxsize=1)  # a fit needs it three times, and the export takes seconds
def frozen(name: str, size: int) -> Embedder:
    with seeded(0):
        network = embedders.embedder(name, size)
    backbone = Embedder(network, size, network.mean, network.std)
    try:
        _ = backbone.graph
    except Exception as error:  # each model and each stage of the exporter has its own errors
        raise InputError(
            f"'{name}' cannot be saved as ONNX at {size} px ({type(error).__name__}). "
            f"Choose another --encoder, such as {embedders.DEFAULT}."
        ) from error
    return backbone


def embeddings(pixels: PixelFile, count: int, backbone: Embedder, trainer: Trainer) -> np.ndarray:
    """From the cache, as far as it holds them."""
    cache = Cache(run_folder.digest(backbone.graph), trainer.progress)
    rows = np.arange(count)
    digests = pixels.digests(rows)
    matrix = np.empty((count, backbone.width), np.float32)
    is_cached = cache.read(digests, matrix)
    missing = rows[~is_cached] if backbone.agrees(pixels, rows[is_cached], matrix[is_cached]) else rows
    for part, computed in backbone.chunks(pixels, missing, trainer):
        matrix[part] = computed
        cache.write([digests[row] for row in part], computed)
    if len(missing) and cache.path:
        trainer.progress.tell(
            f"The embeddings are kept for later fits in {cache.path}. Guard or delete it like the photos."
        )
    return matrix


def with_vectors(data: Dataset, matrix: np.ndarray) -> Dataset:
    """The images as a data set of vectors, which still has their pixels."""
    return replace(data, typed=vectors.as_column(matrix).to_frame(), inputs=[vectors.COLUMN])


def embedded(data: Dataset, settings: Settings, progress: Progress) -> Dataset:
    options, pixels = settings.images, data.pixel_file
    assert options.encoder is not None
    trainer = Trainer(fabric_for(options.device), settings.seed, progress)
    matrix = embeddings(pixels, len(data.positions), frozen(options.encoder, pixels.size), trainer)
    if not np.ptp(matrix, axis=0).any():
        raise InputError("All images have the same embedding. Check that they differ.")
    return with_vectors(data, matrix)
