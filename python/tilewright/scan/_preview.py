"""A picture of a scan's labels, to see at a glance whether they are plausible."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from tilewright._reference import Array
from tilewright._replacing import replacing
from tilewright.scan._errors import blaming

_MOST_IN_LEGEND = 20


def _names(manager: Any) -> dict[int, str]:
    named = {name: value for name, value in manager.label_dict.items() if name not in ("background", "ignore")}
    values = manager.regions_class_order if manager.has_regions else [np.ravel(each)[0] for each in named.values()]
    return {int(value): name for value, name in zip(values, named, strict=False)}


def draw(image: Array, labels: Array, spacing: Sequence[float], manager: Any, title: str, path: Path) -> None:
    """The slice with the most labelled voxels along each axis. The image covers the labels' box on another grid."""
    colours = np.array(colormaps["tab20"].colors)[np.r_[0:20:2, 1:20:2]]
    marked, shown = labels != 0, set[int]()
    # Names are the user's text, not formulas.
    with blaming(path), rc_context({"text.parse_math": False, "text.usetex": False}), replacing(path) as draft:
        figure = Figure(figsize=(12, 4.8), layout="constrained")
        views = [axis for axis in range(3) if min(np.delete(labels.shape, axis)) > 1] or [0]
        for axis, axes in zip(views, figure.subplots(1, len(views), squeeze=False)[0], strict=True):
            others = tuple(each for each in range(3) if each != axis)
            counts = marked.sum(others)
            index = int(counts.argmax()) if counts.any() else len(counts) // 2
            grey = np.moveaxis(image, axis, 0)[int((index + 0.5) * image.shape[axis] / len(counts))]
            plane = np.moveaxis(labels, axis, 0)[index].astype(int)
            height, width = (labels.shape[each] * spacing[each] for each in others)
            place = {"origin": "lower", "extent": (0, width, 0, height)}
            axes.imshow(grey, cmap="gray", **place)
            axes.imshow(np.dstack([colours[(plane - 1) % 20], 0.55 * (plane != 0)]), interpolation="nearest", **place)
            axes.set_axis_off()
            shown.update(np.unique(plane[plane != 0]).tolist())
        names = _names(manager)
        keys = [Patch(color=colours[(each - 1) % 20], label=f"{each} {names.get(each, '')}") for each in sorted(shown)]
        if keys:
            figure.legend(handles=keys[:_MOST_IN_LEGEND], loc="outside lower center", ncols=5, frameon=False)
        figure.suptitle(title)
        figure.savefig(draft, format="png")
