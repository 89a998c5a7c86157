"""The int8 weights and scales of a calibrated module. They are a child of it, and so part of the state dict."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

#: The child's name.
INT8 = "tilewright_int8"
INT8_FIELDS = ("weight", "bias", "quant_scale", "quant_offset", "dequant_scale")


def int8_names(layers: Iterable[str]) -> tuple[str, ...]:
    """The last is the checksum of the float weights that the others were made from."""
    return *(f"{layer}_{field}" for layer in layers for field in INT8_FIELDS), "source"


def checksum(tensors: Iterable[Tensor | None]) -> int:
    total = 0
    for tensor in tensors:
        if tensor is not None:
            total = zlib.crc32(tensor.detach().contiguous().view(torch.uint8).numpy(), total)
    return total


class Int8Tensors(nn.Module):
    """They are most of a calibrated model's tensors. So they share a version counter, and one shows a write to any."""

    #: Those that share it, each with the address of its implementation, which `swap_tensors` exchanges.
    _sharing: Sequence[tuple[Tensor, int]] = ()

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        counter = torch.empty(0, device="cpu")
        for name, tensor in tensors.items():
            self.register_parameter(name, nn.Parameter(counter, requires_grad=False))
            self._parameters[name].data = tensor
        self._sharing = tuple((each, each._cdata) for each in self.parameters())
        self.eval()

    def __getstate__(self) -> dict[str, Any]:
        """A copy's tensors have a counter each."""
        return {**super().__getstate__(), "_sharing": ()}

    def _load_from_state_dict(self, *arguments: Any) -> None:
        if torch.__future__.get_swap_module_params_on_conversion():
            self._sharing = ()
        super()._load_from_state_dict(*arguments)

    def followers(self) -> Sequence[Tensor]:
        """Those whose counted writes show in another of them."""
        present = list(self.parameters())
        are_same = [(id(each), each._cdata) for each in present] == [(id(each), at) for each, at in self._sharing]
        return present[:-1] if are_same else ()
