"""Networks from an image with values from 0 to 1 to a vector of features."""

import difflib
from collections.abc import Callable
from contextlib import ExitStack
from itertools import pairwise
from typing import Any

import timm
import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from veilset.errors import InputError
from veilset.methods.image.networks import dinov2
from veilset.methods.image.networks.convolutions import Convolution, ExactConvolution
from veilset.methods.image.networks.unet import convolution

DEFAULT = "resnet18.a1_in1k"
SMALL, UNET = "small", "unet"
SIZE_ERRORS = (RuntimeError, AssertionError, ValueError, IndexError, ZeroDivisionError)  # of models, at a wrong size

Triple = tuple[float, float, float]


class Backbone(nn.Module):
    """`body` on normalised pixels, with the learning rate that suits it."""

    shift: torch.Tensor
    scale: torch.Tensor

    def __init__(
        self, body: nn.Module, size: int, rate: float, mean: Triple = (0.5, 0.5, 0.5), std: Triple = (0.25, 0.25, 0.25)
    ) -> None:
        super().__init__()
        self.body, self.rate, self.mean, self.std = body, rate, mean, std
        self.register_buffer("shift", torch.tensor(mean)[:, None, None])
        self.register_buffer("scale", torch.tensor(std)[:, None, None])
        with torch.no_grad():
            self.features: int = self.eval()(torch.zeros(1, 3, size, size)).shape[1]
        self.train()

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.body((images - self.shift) / self.scale)


def _trim(layer: nn.Conv2d, inputs: tuple[torch.Tensor], output: torch.Tensor) -> None:
    """A kernel that is applied at one position only loses the weights that never meet anything but padding."""
    if output.shape[2] == 1 and layer.kernel_size == (3, 3):
        side = inputs[0].shape[2]
        layer.weight = nn.Parameter(layer.weight[:, :, 1 : 1 + side, 1 : 1 + side].clone())
        layer.kernel_size, layer.padding = (side, side), (0, 0)


def resnet18(outputs: int, size: int) -> nn.Module:
    """Untrained and whole, as the paper uses it. Trimming changes no output, and at 32 px saves much of the work."""
    model = timm.create_model("resnet18", num_classes=outputs)
    with ExitStack() as hooks, torch.no_grad():
        for layer in model.modules():
            if isinstance(layer, nn.Conv2d):
                layer.__class__ = Convolution  # timm's ResNet takes no class for them
                hooks.enter_context(layer.register_forward_hook(_trim))
        model.eval()(torch.zeros(1, 3, size, size))
    model.conv1.__class__ = ExactConvolution
    return model.train()


def resnet18_front(size: int) -> nn.Sequential:
    """Up to the end of its first stage."""
    return nn.Sequential(*list(resnet18(1, size).children())[:5])


def resnet18_back(outputs: int, size: int) -> nn.Sequential:
    """From the feature maps of `resnet18_front` on."""
    back = nn.Sequential(*list(resnet18(outputs, size).children())[5:])
    for name in ("0.0.conv1", "0.0.downsample.0"):
        back.get_submodule(name).__class__ = ExactConvolution
    return back


def stride_at(channels: int) -> int:
    """The pixels between two positions of a ResNet-18's feature maps with so many channels."""
    return channels // 16


def _small() -> nn.Module:
    stages = [convolution(a, b, 2) for a, b in pairwise((3, 24, 48, 96))]
    return nn.Sequential(*stages, convolution(96, 96), nn.AdaptiveAvgPool2d(1), nn.Flatten())


def classifier_like(encoder: str) -> str:
    return SMALL if encoder == UNET else encoder


def check_name(name: str) -> None:
    built_in = [SMALL, UNET, *dinov2.ARCHITECTURES]
    if name in built_in or (timm.is_model(name) and ("." not in name or name in timm.list_pretrained())):
        return
    nearest = difflib.get_close_matches(name, [*built_in, *timm.list_models(), *timm.list_pretrained()], n=1)
    hint = f"Did you mean '{nearest[0]}'?" if nearest else f"Give small, unet, {dinov2.SMALL} or a timm model."
    raise InputError(f"There is no encoder '{name}'. {hint}")


def config_of(name: str) -> timm.models.PretrainedCfg:
    config = timm.get_pretrained_cfg(dinov2.ARCHITECTURES.get(name, name))
    assert config is not None
    return config


def _wrong_size(name: str, size: int) -> InputError:
    return InputError(f"'{name}' cannot read {size} px images. Try --image-size {config_of(name).input_size[-1]}.")


def published(name: str, size: int) -> nn.Module:
    """A timm model or DINOv2 without its classifier, and with its pretrained weights, if it has any."""
    config, is_dino = config_of(name), name in dinov2.ARCHITECTURES
    sized: dict[str, Any] = {"img_size": size} if config.fixed_input_size else {}
    try:
        if is_dino:
            return dinov2.pretrained(name, size)
        return timm.create_model(name, pretrained=config.has_weights, num_classes=0, **sized)
    except Exception as error:  # the hub's client, the network and the weights' reader each have their own errors
        if sized and not is_dino and size != config.input_size[-1] and isinstance(error, SIZE_ERRORS):
            raise _wrong_size(name, size) from error
        repository = name if is_dino else config.hf_hub_id or name
        raise InputError(
            f"The weights of '{name}' cannot be loaded ({type(error).__name__}). Connect to huggingface.co once, or "
            f"run `hf download {repository} {dinov2.WEIGHTS}` elsewhere and copy its cache to this machine, or "
            "pass --encoder small, which needs no download."
        ) from error


def normalised(body: nn.Module, name: str, size: int, rate: float = 0.0) -> Backbone:
    """`body` is made from the published model of this name."""
    try:
        return Backbone(body, size, rate, config_of(name).mean, config_of(name).std)  # type: ignore[arg-type]
    except SIZE_ERRORS as error:
        raise _wrong_size(name, size) from error


def backbone(name: str, size: int) -> Backbone:
    """`small` or a published model, to be trained."""
    if name == SMALL:
        return Backbone(_small(), size, 5e-3)
    model = published(name, size)
    is_resnet = isinstance(model, timm.models.ResNet)
    if is_resnet and size <= 128:
        model.layer4 = nn.Identity()  # it holds three quarters of the weights, and would see only a few positions
    if is_resnet:
        rate = 3e-3
    elif config_of(name).fixed_input_size:  # as a rule, a transformer
        rate = 1e-4
    else:
        rate = 1e-3
    return normalised(model, name, size, rate)


def _freeze(block: nn.Module) -> None:
    """Each batch normalisation is folded into its convolution, which saves a pass over the largest feature maps."""
    for number in (1, 2):
        if (layer := getattr(block, f"conv{number}", None)) is not None:
            folded = fuse_conv_bn_eval(layer.eval(), getattr(block, f"bn{number}").eval())
            setattr(block, f"conv{number}", folded.requires_grad_(False))
            setattr(block, f"bn{number}", nn.Identity())


def for_photos(name: str, size: int) -> Backbone:
    """As `backbone`, but the default keeps its stem and first stage as they are: they suit any photo.

    An attacker on a release takes `backbone`, as a release may look like no photo.
    """
    model = backbone(name, size)
    if name == DEFAULT:
        for block in (model.body, *model.body.get_submodule("layer1").children()):
            _freeze(block)
    return model


def check_usable(name: str, size: int, export: Callable[[nn.Module, torch.Tensor], object]) -> None:
    """One training step and one `export` of a timm model, so that none fails after hours of training."""
    if name in (SMALL, UNET, DEFAULT):
        return
    with torch.random.fork_rng():
        model, images = backbone(name, size), torch.rand(2, 3, size, size)
        try:
            model.to(memory_format=torch.channels_last)
            nn.Linear(model.features, 1)(model(images.contiguous(memory_format=torch.channels_last))).sum().backward()
            export(model, images)
        except Exception as error:  # each model and each stage of the exporter has its own errors
            raise InputError(
                f"'{name}' cannot be trained and saved as ONNX at {size} px ({type(error).__name__}). "
                f"Choose another --encoder, such as {DEFAULT}."
            ) from error
