"""Models as the networks of a sliding window, which calls them many times and reads each result once."""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from tilewright._reference import Array
from tilewright.torch._ambient import privately
from tilewright.torch._deferred import recorded, this_thread
from tilewright.torch._nodes import channels_last_format


class PatchRunner:
    """Leaves each result channels-last in one buffer, which spares a transposition and the faults of fresh pages."""

    def __init__(self) -> None:
        self.buffer: Tensor = None

    def __call__(self, model: nn.Module | Callable[[Tensor], Any], patch: Array) -> Any:
        """A tensor comes back as an array that is valid until the next call, and anything else as it is."""
        references: list[Callable[[], Tensor]] = []

        def run() -> Any:
            result, recording = model(torch.from_numpy(patch)), this_thread.recording
            if recording is None or not recording.owns(result) or recording.is_shared(result):
                return result
            references.append(weakref.ref(result))
            node = recording.node_of(result)
            if self.buffer is None or (self.buffer.shape, self.buffer.dtype) != (tuple(node.shape), node.dtype):
                layout = channels_last_format(len(node.shape))
                self.buffer = torch.empty(node.shape, dtype=node.dtype, device="cpu", memory_format=layout)
            with recording.lock:
                return privately(recording.evaluate, node, self.buffer)

        with torch.no_grad():
            result = recorded(run)
        if any(reference() is not None for reference in references):
            self.buffer = None  # The model has kept its result, which may now own that memory.
        return result.detach().float().numpy() if isinstance(result, Tensor) else result
