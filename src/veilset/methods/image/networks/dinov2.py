"""DINOv2 from its makers' repositories, whose weights are named for transformers, in timm's vision transformer."""

import timm
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from timm.models.vision_transformer import checkpoint_filter_fn
from torch import nn

SMALL = "facebook/dinov2-small"
ARCHITECTURES = {f"facebook/dinov2-{size}": f"vit_{size}_patch14_dinov2" for size in ("small", "base", "large")}
WEIGHTS = "model.safetensors"
RENAMED = (  # in this order
    ("embeddings.patch_embeddings.projection", "patch_embed.proj"),
    ("embeddings.position_embeddings", "pos_embed"),
    ("embeddings.", ""),
    ("encoder.layer", "blocks"),
    ("attention.output.dense", "attn.proj"),
    ("layer_scale", "ls"),
    ("lambda1", "gamma"),
    ("layernorm", "norm"),
)


def pretrained(name: str, size: int, *, antialias: bool = True) -> nn.Module:
    """Its makers resize the position embeddings without antialiasing. On small images, linear probes gain from it."""
    weights = {}
    for key, value in load_file(hf_hub_download(name, WEIGHTS)).items():
        for theirs, ours in RENAMED:
            key = key.replace(theirs, ours)
        weights[key] = value
    model = timm.create_model(ARCHITECTURES[name], img_size=size, num_classes=0)
    for key in model.state_dict():
        block, is_joined, part = key.partition("attn.qkv")
        if is_joined:
            parts = [weights.pop(f"{block}attention.attention.{role}{part}") for role in ("query", "key", "value")]
            weights[key] = torch.cat(parts)
    model.load_state_dict(checkpoint_filter_fn(weights, model, antialias=antialias))  # type: ignore[arg-type]
    return model
