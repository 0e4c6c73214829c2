"""How close images are to their originals. All images hold values from 0 to 1."""

import contextlib
import io
import warnings
from collections.abc import Callable
from pathlib import Path

import torch
from torchmetrics.functional import image as metrics
from torchmetrics.functional.image import lpips

from veilset.audit.record import Similarity

Metric = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]  # the mean over a batch

MS_SSIM_SIDE = 176  # five scales of an 11 px window
LPIPS_SIDE = 32


def load_lpips() -> Metric:
    """Downloads torchvision's SqueezeNet (5 MB) the first time.

    The weights that come with torchmetrics are in a format that torch reads only when it is told to trust them.
    """
    weights = Path(lpips.__file__).with_name("lpips_models") / "squeeze.pth"
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        network = lpips._LPIPS(pretrained=False, net="squeeze")
        network.load_state_dict(torch.load(weights, map_location="cpu", weights_only=False), strict=False)
    return lambda guess, original: network(guess, original, normalize=True).mean()


def _psnr(guess: torch.Tensor, original: torch.Tensor) -> torch.Tensor:
    return -10 * (guess - original).square().mean(dim=(1, 2, 3)).clamp(min=1e-10).log10().mean()


def _metrics(side: int) -> dict[str, Metric | str]:
    """Each metric, or why it is unavailable."""
    by_name: dict[str, Metric | str] = {
        "MSE": torch.nn.functional.mse_loss,
        "L1": torch.nn.functional.l1_loss,
        "PSNR": _psnr,
        "SSIM": lambda a, b: torch.as_tensor(metrics.structural_similarity_index_measure(a, b, data_range=1.0)),
        "MS-SSIM": f"it needs images of {MS_SSIM_SIDE} px, and these have {side}",
        "LPIPS": f"it needs images of {LPIPS_SIDE} px, and these have {side}",
    }
    if side >= MS_SSIM_SIDE:
        by_name["MS-SSIM"] = lambda a, b: metrics.multiscale_structural_similarity_index_measure(a, b, data_range=1.0)
    if side >= LPIPS_SIDE:
        try:
            by_name["LPIPS"] = load_lpips()
        except Exception as error:  # one metric is not worth a whole fit
            by_name["LPIPS"] = f"the weights of its network could not be loaded ({type(error).__name__})"
    return by_name


@torch.no_grad()
def compare(rebuilt: torch.Tensor, mean_image: torch.Tensor, originals: torch.Tensor) -> dict[str, Similarity]:
    def mean(metric: Metric, guesses: torch.Tensor) -> float:
        pairs = zip(guesses.split(32), originals.split(32), strict=True)
        return sum(float(metric(guess, original)) * len(guess) for guess, original in pairs) / len(originals)

    return {
        name: Similarity(attack=None, mean_image=None, reason=metric)
        if isinstance(metric, str)
        else Similarity(attack=mean(metric, rebuilt), mean_image=mean(metric, mean_image.expand_as(originals)))
        for name, metric in _metrics(originals.shape[2]).items()
    }
