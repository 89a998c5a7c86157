"""The int8 weights and scales of a calibrated module. They are a child of it, and so part of the state dict."""

import operator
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

    _sharing: Sequence[Tensor] = ()

    def __init__(self, tensors: Mapping[str, Tensor], is_optional: bool) -> None:
        """If they are optional, so is their presence in a state dict that is loaded."""
        super().__init__()
        self.is_optional = is_optional
        counter = torch.empty(0, device="cpu")
        for name, tensor in tensors.items():
            self.register_parameter(name, nn.Parameter(counter, requires_grad=False))
            self._parameters[name].data = tensor
        self._sharing = tuple(self.parameters())
        self.eval()

    def __getstate__(self) -> dict[str, Any]:
        """A copy's tensors have a counter each."""
        return {**super().__getstate__(), "_sharing": ()}

    def _load_from_state_dict(self, state: Mapping[str, Tensor], prefix: str, *others: Any) -> None:
        if not self.is_optional or any(name.startswith(prefix) for name in state):
            super()._load_from_state_dict(state, prefix, *others)

    def followers(self) -> Sequence[Tensor]:
        """Those whose counted writes show in another of them."""
        present = list(self.parameters())
        are_same = len(present) == len(self._sharing) and all(map(operator.is_, present, self._sharing))
        return present[:-1] if are_same else ()
