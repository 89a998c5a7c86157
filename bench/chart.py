"""Draws speeds against the best rival, as SVG."""

import math
import re
from html import escape

from bench.families.conv import LAYERS
from bench.report import number
from bench.results import Run

# bfloat16 is left out: where the rivals must emulate it, its ratios would dwarf the rest.
SERIES = {"f32/ndhwc": ("float32, channels last", "#1f5fa8"), "f32/ncdhw": ("float32, NCDHW", "#7db1e3")}
OPERATORS = r"^matmul/.*/f32(/strassen)?$|^(block|attention|ln-qkv)/(56|14)x.*/batch1"
WIDTH, LEFT, RIGHT, TOP, BAR, GAP = 760, 260, 50, 84, 13, 10


def text(x: float, y: float, content: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(content)}</text>'


#: By a title and a line of detail, a value for each series.
Rows = dict[tuple[str, str], list[float | None]]


def chart(run: Run) -> str | None:
    """Of the convolutions, or without any of the other operators. None if the run compared neither with a rival."""
    speedups = {result.name: result.speedup() for result in run.results}
    layers: Rows = {}
    for layer in LAYERS:
        shape = f"{layer.channels[0]}>{layer.channels[1]}, {'x'.join(map(str, layer.extents))}"
        if any(values := [speedups.get(f"conv/{layer.name}/{series}") for series in SERIES]):
            layers[layer.name.split("/")[1], shape] = values
    if layers:
        return bars("Conv3D", f"{run.cpu}, {run.threads} threads, packed weights", list(SERIES.values()), layers)
    others: Rows = {
        (name.replace("/", " "), ""): [value]
        for name, value in speedups.items()
        if value and re.search(OPERATORS, name)
    }
    return bars("Matmul and Swin", f"{run.cpu}, {run.threads} threads", [("", "#1f5fa8")], others) if others else None


def bars(title: str, setting: str, series: list[tuple[str, str]], rows: Rows) -> str:
    limit = math.ceil(max(value or 1 for values in rows.values() for value in values))
    unit, pitch = (WIDTH - LEFT - RIGHT) / limit, BAR * len(series) + GAP
    bottom = TOP + pitch * len(rows)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 28}" font-family="sans-serif"'
        ' font-size="12" fill="#222">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(16, 24, f"{title}: speed relative to the fastest rival", 'font-size="16" font-weight="bold"'),
        text(16, 43, f"{setting}. Bars that end left of 1x are losses."),
    ]
    for place, (label, colour) in enumerate(series if len(series) > 1 else ()):
        parts.append(f'<rect x="{LEFT + 170 * place}" y="56" width="{BAR}" height="{BAR}" fill="{colour}"/>')
        parts.append(text(LEFT + 170 * place + 16, 66, label))
    for tick in range(limit + 1):
        x, colour = LEFT + tick * unit, "#222" if tick == 1 else "#ddd"
        parts.append(f'<path d="M{x:.0f} {TOP - 6}V{bottom}" stroke="{colour}"/>')
        parts.append(text(x, bottom + 16, f"{tick}x", 'text-anchor="middle"'))
    for row, ((name, shape), values) in enumerate(rows.items()):
        top = TOP + row * pitch
        parts.append(text(LEFT - 10, top + (14 if shape else 10), name, 'text-anchor="end"'))
        parts.append(text(LEFT - 10, top + 28, shape, 'text-anchor="end" font-size="10" fill="#666"'))
        for place, (value, (_, colour)) in enumerate(zip(values, series, strict=True)):
            if value:
                y = top + place * BAR
                parts.append(
                    f'<rect x="{LEFT}" y="{y}" width="{value * unit:.1f}" height="{BAR - 1}" fill="{colour}"/>'
                )
                parts.append(text(LEFT + max(value, 1) * unit + 4, y + 9, number(value, "x"), 'font-size="10"'))
    return "\n".join([*parts, "</svg>\n"])
