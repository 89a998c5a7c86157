"""Draws the README's chart: Conv3D's speed against the best rival, as SVG."""

import math
from html import escape

from bench.families.conv import LAYERS
from bench.report import number
from bench.results import Run

# bfloat16 is left out: where the rivals must emulate it, its ratios would dwarf the rest.
SERIES = {"f32/ndhwc": ("float32, channels last", "#1f5fa8"), "f32/ncdhw": ("float32, NCDHW", "#7db1e3")}
WIDTH, LEFT, RIGHT, TOP, BAR, GAP = 760, 220, 50, 84, 13, 10


def text(x: float, y: float, content: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(content)}</text>'


def chart(run: Run) -> str | None:
    """None if the run compared no convolution with a rival."""
    speedups = {result.name: result.speedup() for result in run.results}
    rows = {layer: [speedups.get(f"conv/{layer.name}/{series}") for series in SERIES] for layer in LAYERS}
    rows = {layer: values for layer, values in rows.items() if any(values)}
    if not rows:
        return None
    limit = math.ceil(max(value or 1 for values in rows.values() for value in values))
    unit, pitch = (WIDTH - LEFT - RIGHT) / limit, BAR * len(SERIES) + GAP
    bottom = TOP + pitch * len(rows)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 28}" font-family="sans-serif"'
        ' font-size="12" fill="#222">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(16, 24, "Conv3D: speed relative to the fastest rival", 'font-size="16" font-weight="bold"'),
        text(16, 43, f"{run.cpu}, {run.threads} threads, packed weights. Bars that end left of 1x are losses."),
    ]
    for place, (label, colour) in enumerate(SERIES.values()):
        parts.append(f'<rect x="{LEFT + 170 * place}" y="56" width="{BAR}" height="{BAR}" fill="{colour}"/>')
        parts.append(text(LEFT + 170 * place + 16, 66, label))
    for tick in range(limit + 1):
        x, colour = LEFT + tick * unit, "#222" if tick == 1 else "#ddd"
        parts.append(f'<path d="M{x:.0f} {TOP - 6}V{bottom}" stroke="{colour}"/>')
        parts.append(text(x, bottom + 16, f"{tick}x", 'text-anchor="middle"'))
    for row, (layer, values) in enumerate(rows.items()):
        top = TOP + row * pitch
        shape = f"{layer.channels[0]}>{layer.channels[1]}, {'x'.join(map(str, layer.extents))}"
        parts.append(text(LEFT - 10, top + 14, layer.name.split("/")[1], 'text-anchor="end"'))
        parts.append(text(LEFT - 10, top + 28, shape, 'text-anchor="end" font-size="10" fill="#666"'))
        for place, (value, (_, colour)) in enumerate(zip(values, SERIES.values(), strict=True)):
            if value:
                y = top + place * BAR
                parts.append(
                    f'<rect x="{LEFT}" y="{y}" width="{value * unit:.1f}" height="{BAR - 1}" fill="{colour}"/>'
                )
                parts.append(text(LEFT + max(value, 1) * unit + 4, y + 9, number(value, "x"), 'font-size="10"'))
    return "\n".join([*parts, "</svg>\n"])
