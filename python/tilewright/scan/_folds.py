"""A predictor's folds as networks for a sliding window. All are loaded at once, since each patch goes through all."""

import time
import weakref
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from dynamic_network_architectures.architectures.unet import PlainConvUNet, ResidualEncoderUNet
from torch import Tensor, nn

from tilewright._reference import Array
from tilewright.scan._pieces import Head
from tilewright.scan._window import Network
from tilewright.torch._optimize import copy_model, optimize
from tilewright.torch._patches import PatchRunner
from tilewright.torch._replacement import uninstall

#: For all folds together. On nnU-Net's usual network, twice as much gains about 2%.
_PACKED_WEIGHT_BYTES = 200e6


def _with_weights(network: nn.Module, weights: Mapping[str, Tensor] | None) -> nn.Module:
    fold = copy_model(network, share_weights=True).cpu()
    if weights is not None:
        state = fold.state_dict()
        fold.load_state_dict({k: v.to(state[k]) if k in state else v for k, v in weights.items()}, assign=True)
    return fold


def _take_head(network: nn.Module) -> Head | None:
    """The last layer commutes with the weighted mean. Where it adds channels, it is better applied afterwards."""
    if type(network) not in (PlainConvUNet, ResidualEncoderUNet) or network.decoder.deep_supervision:
        return None
    layer = network.decoder.seg_layers[-1]
    if type(layer) not in (nn.Conv2d, nn.Conv3d) or layer.weight[0].numel() != layer.in_channels:
        return None
    if layer.out_channels <= layer.in_channels:
        return None
    network.decoder.seg_layers[-1] = nn.Identity()
    bias = None if layer.bias is None else layer.bias.detach().numpy()
    return Head(layer.weight.detach().flatten(1).numpy().T, bias)


def _let_go(models: Sequence[nn.Module]) -> None:
    """An optimised model refers to itself, so it and the arena would stay until the next collection."""
    for model in models:
        for module in model.modules():
            uninstall(module)


class Folds:
    """They share the memory of `weights`, or without any that of `network`, and change neither."""

    def __init__(self, network: nn.Module, weights: Sequence[Mapping[str, Tensor]] | None) -> None:
        network = getattr(network, "_orig_mod", network)
        if isinstance(network, nn.parallel.DistributedDataParallel):
            network = getattr(network.module, "_orig_mod", network.module)
        with torch.inference_mode(False):
            folds = [_with_weights(network, each) for each in weights] if weights else [_with_weights(network, None)]
        self.head = _take_head(folds[0]) if len(folds) == 1 else None
        limit = _PACKED_WEIGHT_BYTES / len(folds)
        self.models = [optimize(fold, weight_memory=limit, freeze=True, inplace=True) for fold in folds]
        self.seconds = 0.0  #: in their calls so far
        weakref.finalize(self, _let_go, self.models).atexit = False

    def networks(self) -> list[Network]:
        runner = PatchRunner()
        return [partial(self._call, runner, model) for model in self.models]

    def _call(self, runner: PatchRunner, model: nn.Module, patch: Array) -> Any:
        start = time.perf_counter()
        scores = runner(model, patch)
        self.seconds += time.perf_counter() - start
        return scores
