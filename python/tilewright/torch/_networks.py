"""Keeps the networks of a model's last call, since planning a small one takes a good part of the time to run it."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass

import tilewright as tw

_MOST_NETWORKS = 64


@dataclass(slots=True)
class _Entry:
    network: tw.Network
    fused: dict[str, set[str]]  #: by the name of a step
    call: object  #: that last used it


class Networks:
    def __init__(self) -> None:
        self.entries: dict[Hashable, _Entry] = {}

    def get(
        self, key: Hashable, call: object, plan: Callable[[], tw.Network]
    ) -> tuple[tw.Network, dict[str, set[str]]]:
        """The network for a key, and what its steps fuse. None is kept for a key of None."""
        if (entry := self.entries.get(key)) is None:
            # A network holds its packed weights in the store, where the new one may need their room. The table is
            # replaced whole, because other threads may be reading it.
            self.entries = {other: kept for other, kept in self.entries.items() if kept.call is call}
            entry = _Entry(plan(), defaultdict(set), call)
            steps = entry.network.steps
            for step in steps:
                entry.fused[step.name].update(step.fused)
            # A weight that found no room may find some when it is asked for again.
            is_packed = all(step.packed_nbytes for step in steps if step.operation.startswith("conv"))
            if key is not None and is_packed and len(self.entries) < _MOST_NETWORKS:
                self.entries = self.entries | {key: entry}
        entry.call = call
        return entry.network, entry.fused
