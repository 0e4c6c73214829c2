"""From a code to the stored map: noise, one byte a number, and ONNX."""

import torch
from torch import Tensor, nn

from veilset.methods.to_onnx import to_onnx
from veilset.methods.vector.learn.problem import Problem
from veilset.methods.vector.learn.width import Code
from veilset.methods.vector.release import CODES, EMBEDDING, MIDDLE_CODE, NOISE, VECTORS, VectorMap

REACH = 5.0  # standard deviations that the levels span on each side. Beyond them a row would stand out, and is clipped


class _Map(nn.Module):
    """Each number is scaled by the root of the variance that it explains, so that distances stay near the vectors'."""

    def __init__(self, problem: Problem, code: Code, noise: float) -> None:
        super().__init__()
        self.features, self.encoder, self.noise = problem.features, code.encoder, noise
        self.unit = REACH * (1 + noise**2) ** 0.5 / MIDDLE_CODE  # one level, in standard deviations of the code
        self.steps = nn.Buffer(code.explained.sqrt() * (problem.scale * self.unit))

    def forward(self, vectors: Tensor, draws: Tensor | None = None) -> tuple[Tensor, Tensor]:
        code = self.encoder(*self.features(vectors))[:, : len(self.steps)]
        code = code if draws is None else code + self.noise * draws
        levels = (code / self.unit + MIDDLE_CODE).clamp(0.0, 2 * MIDDLE_CODE).round()
        zero = (vectors - vectors).sum(dim=1, keepdim=True)  # or NaN, which clipping would have hidden
        return (levels - MIDDLE_CODE) * self.steps + zero, levels.to(torch.uint8)


def freeze(problem: Problem, code: Code, noise: float) -> VectorMap:
    """`noise` is its standard deviation, as a share of each number's."""
    network = _Map(problem, code, noise)
    input_width = len(problem.features.components.mean)
    examples = {VECTORS: torch.zeros(2, input_width)}
    if noise:
        examples[NOISE] = torch.zeros(2, code.width)
    model = to_onnx(network, examples, (EMBEDDING, CODES))
    return VectorMap(model.SerializeToString(), input_width, tuple(network.steps.tolist()), noise)
