"""MONAI's SlidingWindowInferer on Tilewright."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from tilewright.scan import _jit  # noqa: F401

# isort: split
import numpy as np
import torch
from monai import inferers
from monai.data import MetaTensor
from monai.data.utils import compute_importance_map
from monai.utils import convert_to_dst_type, ensure_tuple_rep, fall_back_tuple, optional_import
from torch import Tensor, nn

from tilewright._reference import Array
from tilewright.scan._window import Network, Progress, SlidingWindow
from tilewright.torch._ambient import ambient_obstacle
from tilewright.torch._optimize import copy_model, is_optimized, optimize
from tilewright.torch._patches import PatchRunner

__all__ = ["SlidingWindowInferer"]


class _UnfitError(ValueError):
    """The network's result is not one tensor of the window's size."""


class _Window(SlidingWindow):
    """MONAI's windows are a fixed distance apart, but for the last."""

    def __init__(self, patch: Sequence[int], overlap: Sequence[float], weights: Array) -> None:
        super().__init__(patch, weights=weights)
        if not all(0 <= each < 1 for each in overlap):
            raise ValueError(f"overlap must be at least 0 and less than 1, got {overlap}")
        self.overlap = overlap

    def starts(self, axis: int, extent: int) -> Sequence[int]:
        room = extent - self.patch[axis]
        return [*range(0, room, max(1, int(self.patch[axis] * (1 - self.overlap[axis])))), room]


def _is_pure(network: Any) -> bool:
    """Whether a window's result depends on that window alone, and nothing watches the calls."""
    return isinstance(network, nn.Module) and not any(
        module.training
        or module._forward_hooks
        or module._forward_pre_hooks
        or isinstance(module, nn.modules.lazy.LazyModuleMixin)
        or (isinstance(module, nn.modules.batchnorm._BatchNorm) and module.running_mean is None)
        for module in network.modules()
    )


def _fast(network: Any) -> Any:
    """An optimised copy that shares the weights. It lasts for one call, so no later change to the network is missed."""
    if not _is_pure(network) or any(map(is_optimized, network.modules())):
        return network
    try:
        with torch.inference_mode(False):
            copy = copy_model(network, share_weights=True)
    except (TypeError, RuntimeError):  # It holds something that cannot be copied.
        return network
    return optimize(copy, freeze=True, inplace=True)


def _call(runner: PatchRunner, network: Any, patch: Array) -> Array:
    scores = runner(network, patch)
    if not isinstance(scores, np.ndarray) or scores.shape[2:] != patch.shape[2:] or len(scores) != 1:
        raise _UnfitError("the network must return one tensor of the window's size")
    return scores


class SlidingWindowInferer(inferers.SlidingWindowInferer):
    """It takes the same arguments as MONAI's and gives the same result. It optimises the network itself.

    The fast path is for a module in eval mode, without hooks or gradients, on float32 images on the CPU. It runs one
    window at a time, whatever `sw_batch_size` is. Every other call goes to MONAI's own code.
    """

    def __call__(self, inputs: Tensor, network: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if not args and not kwargs and _is_pure(network) and not self._obstacle(inputs, network):
            try:
                return self._run(inputs, network, SlidingWindow.scores)
            except _UnfitError:
                pass
        return super().__call__(inputs, network, *args, **kwargs)

    def labels(self, inputs: Tensor, network: Callable[..., Any]) -> Tensor:
        """`self(inputs, network).argmax(1, keepdim=True)`, without ever holding the scores of the whole image.

        The type is uint8, or uint16 for more than 256 classes. The network may be any function.
        """
        with torch.no_grad():
            if reason := self._obstacle(inputs, network):
                raise ValueError(f"SlidingWindowInferer.labels: {reason}")
            return self._run(inputs, network, lambda *args, **kwargs: SlidingWindow.labels(*args, **kwargs)[None])

    def _obstacle(self, inputs: Any, network: Any) -> str | None:
        if not isinstance(inputs, Tensor) or inputs.ndim not in (4, 5) or inputs.numel() == 0:
            return "the inputs must be a tensor [N,C,H,W] or [N,C,D,H,W] that is not empty"
        devices = [inputs.device, *(torch.device(each) for each in (self.device, self.sw_device) if each is not None)]
        if inputs.dtype != torch.float32 or any(device.type != "cpu" for device in devices):
            return "the inputs must be float32, and all devices the CPU"
        if isinstance(self.roi_size, Sequence) and len(self.roi_size) != inputs.ndim - 2:
            return "roi_size must have an extent for each spatial axis"
        if self.with_coord:
            return "with_coord is not supported"
        if torch.is_grad_enabled() and any(each.requires_grad for each in (inputs, *network.parameters())):
            return "gradients are on"
        return ambient_obstacle()

    @contextmanager
    def _progress(self) -> Iterator[Progress | None]:
        if not self.progress:
            yield None
            return
        with optional_import("tqdm", name="tqdm")[0]() as bar:
            yield lambda done, total: bar.update() if done else bar.reset(total)

    def _run(self, inputs: Tensor, network: Any, method: Callable[..., Array]) -> Tensor:
        images = inputs.as_tensor().detach() if isinstance(inputs, MetaTensor) else inputs.detach()
        size = images.shape[2:]
        patch = tuple(map(int, fall_back_tuple(self.roi_size, size)))
        weights = self.roi_weight_map
        if weights is None:
            weights = compute_importance_map(patch, self.mode, self.sigma_scale)
        window = _Window(patch, ensure_tuple_rep(self.overlap, len(patch)), weights.reshape(patch).numpy())
        lacking = [max(p - n, 0) for p, n in zip(patch, size, strict=True)]
        if any(lacking):
            sides = [side for n in reversed(lacking) for side in (n // 2, n - n // 2)]
            images = nn.functional.pad(images, sides, getattr(self.padding_mode, "value", self.padding_mode), self.cval)
        inside = (slice(None), *(slice(m // 2, m // 2 + n) for m, n in zip(lacking, size, strict=True)))
        call: Network = partial(_call, PatchRunner(), _fast(network))
        whole = None
        for index, image in enumerate(images.numpy()):
            with self._progress() as progress:
                result = method(window, image if len(patch) == 3 else image[:, None], call, progress=progress)
            result = result.reshape(-1, *image.shape[1:])[inside]
            if whole is None:
                whole = result[None] if len(images) == 1 else np.empty((len(images), *result.shape), result.dtype)
            if len(images) > 1:
                whole[index] = result
        out = torch.from_numpy(whole)
        if not isinstance(inputs, MetaTensor):
            return out
        return convert_to_dst_type(out, MetaTensor([]).copy_meta_from(inputs, copy_attr=False), dtype=out.dtype)[0]
