"""Times Tilewright's part of a call, while a thread asks for that."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from torch import Tensor

import tilewright as tw

T = TypeVar("T")


@dataclass(repr=False)
class Profile:
    """Where one call's time went. Printed, it has a table for each network that the call ran."""

    seconds: float = 0
    #: In networks, Swin blocks, linear layers, and recording. The rest is PyTorch's and the model's own Python.
    tilewright_seconds: float = 0
    packed_nbytes: int = 0  #: of the model's convolutions, at every input size
    arena_nbytes: int = 0  #: the largest that a network needed
    live_nbytes: int = 0  #: the most that a network's values took at one time
    tables: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        total = f"{self.seconds * 1e3:.1f} ms in all, of which {self.tilewright_seconds * 1e3:.1f} ms in Tilewright"
        return "\n\n".join([*self.tables, f"{total}; {self.packed_nbytes / 1e6:.1f} MB of packed weights kept"])


class _Clock(threading.local):
    profile: Profile | None = None
    is_running = False


clock = _Clock()


def timed(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Calls a function whose time is Tilewright's."""
    if (profile := clock.profile) is None or clock.is_running:
        return function(*args, **kwargs)
    start, clock.is_running = time.perf_counter(), True
    try:
        return function(*args, **kwargs)
    finally:
        profile.tilewright_seconds += time.perf_counter() - start
        clock.is_running = False


def untimed(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Calls one of PyTorch's from within a function that is timed."""
    start, result = time.perf_counter(), function(*args, **kwargs)
    if clock.profile is not None and clock.is_running:
        clock.profile.tilewright_seconds -= time.perf_counter() - start
    return result


def run_network(network: tw.Network, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    if (profile := clock.profile) is None:
        network(*inputs, out=outputs)
        return
    profile.tables.append(network.describe(network.time_steps(*inputs, out=outputs)))
    profile.arena_nbytes = max(profile.arena_nbytes, network.arena_nbytes)
    profile.live_nbytes = max(profile.live_nbytes, network.live_nbytes)
