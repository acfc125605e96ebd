"""Any of timm's networks as a base: building it, its input size, its blocks and its published weights."""

import inspect
import math
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import timm
import torch
from timm.models import VisionTransformer, group_parameters
from timm.optim import param_groups_weight_decay
from torch import Tensor, nn

from sentinode.errors import InputError, UsageError, some
from sentinode.formats.run import TimmNetwork
from sentinode.settings import Setting
from sentinode.train.networks.timm_arguments import TOKEN_AND_MEAN, as_built
from sentinode.train.networks.weight_files import load_matching, missing_or_misshapen, read_weights

Size = tuple[int, int]
Stage = Callable[[Tensor], Tensor]

# What timm raises for an argument or an input size that a network cannot take.
_TIMM_ERRORS = (AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)
_GO_TOGETHER = {"mlp_layer": "act_layer", "embed_dim": "num_heads"}


class TimmBase(nn.Module):
    """A timm network without its classifier. Normalised [N,3,*input_size] in, pooled [N,features] out."""

    def __init__(self, network: TimmNetwork, weights: Path | None, patch_size: Size, input_side: int | None) -> None:
        """It takes patches at their own size if it can. `input_side` asks for another."""
        super().__init__()
        self.model: Any = _build(network).eval()
        if weights is not None:
            _check_nothing_is_left_open(self.model, network)
            _load(self.model, weights, network)
        self._joins_tokens = network.arguments.get("global_pool") == TOKEN_AND_MEAN
        if self._joins_tokens and not hasattr(self.model, "num_prefix_tokens"):
            raise UsageError(
                f"global_pool={TOKEN_AND_MEAN} is for a ViT with a class token, not {network.architecture}."
            )
        wanted_size = (input_side, input_side) if input_side else patch_size
        self.input_size = self._set_input_size(network, wanted_size)
        if input_side and self.input_size != wanted_size:
            usable_side = self.input_size[0]
            raise UsageError(
                f"{network.architecture} cannot take {input_side} px. Use {Setting('input_size', usable_side)}."
            )
        with torch.no_grad():
            pooled = self(self._probe())
        if not isinstance(pooled, Tensor) or pooled.ndim != 2:
            raise UsageError(f"{network.architecture} does not pool its features, so no head can be put on it.")
        self.features = int(pooled.shape[1])
        self._is_chain = False

    def forward(self, image: Tensor) -> Tensor:
        pooled: Tensor = self._pool(self.model.forward_features(image)) if self._joins_tokens else self.model(image)
        return pooled

    def _pool(self, tokens: Tensor) -> Tensor:
        """A ViT's features. Register tokens stand between its class token and those of the patches."""
        pooled: Tensor = self.model.forward_head(tokens)
        if not self._joins_tokens:
            return pooled
        return torch.cat([pooled, tokens[:, self.model.num_prefix_tokens :].mean(1)], dim=1)

    def _set_input_size(self, network: TimmNetwork, wanted: Size) -> Size:
        """`wanted`, or the next size that fills a ViT's grid, or else the size that the network was made for."""
        model = self.model
        if hasattr(model, "set_input_size") and hasattr(model, "num_prefix_tokens"):
            # A ViT would drop the pixels beyond its last whole token without an error.
            token_px = model.patch_embed.feat_ratio()
            height, width = (math.ceil(side / token_px) * token_px for side in wanted)
            model.set_input_size(img_size=(height, width))
            return height, width
        if not model.pretrained_cfg.get("fixed_input_size") and self._takes(wanted):
            return wanted
        side = network.arguments.get("img_size")
        designed_size = (side, side) if isinstance(side, int) else network.trained_size
        if not self._takes(designed_size):
            raise UsageError(
                f"{network.architecture} does not run on RGB pictures of {designed_size}. Check its arguments."
            )
        return designed_size

    def _takes(self, size: Size) -> bool:
        try:
            with torch.no_grad():
                self.model(torch.zeros(1, 3, *size))
        except _TIMM_ERRORS:
            return False
        return True

    def _probe(self) -> Tensor:
        return torch.randn(1, 3, *self.input_size, generator=torch.Generator().manual_seed(0))

    def parameter_blocks(self) -> list[list[nn.Parameter]]:
        """timm's own groups from input to output: the stem, then a CNN's stages or a ViT's blocks."""
        groups = group_parameters(self.model, self.model.group_matcher(coarse=True), return_values=True)
        blocks = list(groups.values())
        # timm puts a last norm with the classifier. Alone, it is no block.
        if len(blocks) > 1 and all(parameter.ndim == 1 for parameter in blocks[-1]):
            last_norm = blocks.pop()
            blocks[-1] += last_norm
        return blocks

    def parameter_groups(self, weight_decay: float) -> list[dict[str, Any]]:
        """For an optimizer. As timm trains them, norms, biases and position embeddings do not decay."""
        exempt = self.model.no_weight_decay() if hasattr(self.model, "no_weight_decay") else ()
        return list(param_groups_weight_decay(self.model, weight_decay, no_weight_decay_list=exempt))

    def stages(self) -> list[Stage]:
        """Functions that give the network's output when applied in turn."""
        return self._chain() if self._is_chain else [self]

    def find_frozen_stages(self) -> int:
        """How many of the first stages no gradient reaches. Call it in evaluation mode, once blocks are frozen."""
        self._is_chain = self._chain_gives_the_output()
        values = self._probe()
        with torch.enable_grad():
            for number, stage in enumerate(self.stages()):
                values = stage(values)
                if values.requires_grad:
                    return number
        return len(self.stages())

    def _chain(self) -> list[Stage]:
        model = self.model
        if isinstance(model, VisionTransformer):
            embedding: list[Stage] = [model.patch_embed, model._pos_embed, model.patch_drop, model.norm_pre]
            return [*embedding, *model.blocks, model.norm, self._pool]
        chain: list[Stage] = []
        for child in model.children():
            # A subclass of Sequential may have a `forward` of its own.
            if type(child) is nn.Sequential:
                chain.extend(child)
            else:
                chain.append(child)
        return chain

    def _chain_gives_the_output(self) -> bool:
        """Most networks are their parts in turn, but timm does not promise it."""
        if not isinstance(self.model, VisionTransformer) and list(self.model.parameters(recurse=False)):
            return False
        values = self._probe()
        try:
            with torch.no_grad():
                for stage in self._chain():
                    values = stage(values)
                    if not isinstance(values, Tensor) or len(values) != 1:
                        return False
                return torch.equal(values, self(self._probe()))
        except _TIMM_ERRORS:
            return False


def _build(network: TimmNetwork) -> Any:
    try:
        return timm.create_model(
            network.architecture,
            pretrained=False,
            pretrained_cfg_overlay={"input_size": (3, *network.trained_size)},
            checkpoint_path=None,
            num_classes=0,
            **as_built(network.arguments),
        )
    except _TIMM_ERRORS as error:
        raise UsageError(
            f"timm {timm.__version__} cannot build {network.architecture} ({error}). "
            "Check its arguments, or upgrade timm."
        ) from None


def _check_nothing_is_left_open(model: Any, network: TimmNetwork) -> None:
    """Weights show that they need the first of each pair. They fit, and compute nonsense, whatever the second is."""
    takes = inspect.signature(type(model)).parameters
    for shown, traceless in _GO_TOGETHER.items():
        if shown in network.arguments and traceless in takes and traceless not in network.arguments:
            raise UsageError(
                f"With {shown}, {network.architecture} needs its {traceless} too, which its weights cannot show. "
                f"Give every argument from the model's card as {Setting('backbone_args')}."
            )


def _load(model: Any, path: Path, network: TimmNetwork) -> None:
    """Load every weight or refuse. timm's own loader skips what does not fit, once the head is taken off."""
    name = network.architecture
    given = read_weights(path)
    # Most of timm's modules have this function, which renames the weights of the network's first authors.
    convert = getattr(sys.modules[type(model).__module__], "checkpoint_filter_fn", None)
    remedy = f"Check the backbone's name, and give the arguments from the model's card as {Setting('backbone_args')}."
    # The conversion would resample the first layer to another size of token, and say nothing.
    if "patch_size" not in network.arguments and _has_other_tokens(model, given):
        raise InputError(f"{path} has another patch_size than timm's {name}. {remedy}")
    try:
        given = convert(given, model) if convert else given
    except _TIMM_ERRORS:
        raise InputError(f"{path} does not fit timm's {name}. {remedy}") from None
    wrong = missing_or_misshapen(model, given)
    if wrong:
        raise InputError(f"{path} does not fit timm's {name}: it lacks or misshapes {some(wrong, 3)}. {remedy}")
    unused = _unused(model, given)
    if unused:
        raise InputError(f"{path} has weights that timm's {name} has no place for: {some(unused, 3)}. {remedy}")
    load_matching(model, given)


def _has_other_tokens(model: Any, given: dict[str, Tensor]) -> bool:
    key = "patch_embed.proj.weight"
    ours, theirs = model.state_dict().get(key), given.get(key)
    return ours is not None and theirs is not None and theirs.ndim == 4 and ours.shape[2:] != theirs.shape[2:]


def _unused(model: Any, given: dict[str, Tensor]) -> list[str]:
    """The weights that belong in the network's body, such as layer scales, and that it was built without."""
    known = {*model.state_dict(), *dict(model.named_buffers())}
    body = {key.partition(".")[0] for key in known} - {"head"}
    body |= {"cls_token", "reg_token", "register_tokens", "norm_pre"}
    return [key for key in given if key not in known and key.partition(".")[0] in body]
