#!/usr/bin/env python3
"""Draws a run's results.json as SVG: chart.py RESULTS.json > chart.svg"""

from __future__ import annotations

import json
import math
import sys
from pathlib import Path
from statistics import median
from xml.sax.saxutils import escape

sys.dont_write_bytecode = True

from contenders import DEFAULT_SOCKET, LIMIT, Contender
from tables import Sample, fastest, size_name

WIDTH, HEIGHT = 760, 380
LEFT, RIGHT, TOP, BOTTOM = 50, 735, 70, 345
OURS = ["#0b62c4", "#6fb1f5", "#7a4fd0", "#1b9e77"]


def speedups(contenders: list[Contender], samples: list[Sample]) -> tuple[list[int], list[tuple[str, str, list[float | None]]]]:
    """Returns the sizes, and for each line its name, colour and speed beside default Socket."""
    sizes = sorted({sample.bytes for sample in samples if sample.contender == DEFAULT_SOCKET})

    def time(labels: list[str], size: int) -> float | None:
        chosen = fastest(samples, labels, size)
        return median(sample.microseconds for sample in chosen) if chosen else None

    groups = [(c.label, OURS[i % len(OURS)], [c.label]) for i, c in enumerate(c for c in contenders if c.is_weft)]
    if len(sockets := [c.label for c in contenders if c.is_socket]) > 1:
        groups.append(("fastest socket", "#d95f02", sockets))
    groups += [(LIMIT, "#777777", [c.label]) for c in contenders if c.is_limit]
    return sizes, [
        (name, colour, [time([DEFAULT_SOCKET], size) / t if (t := time(labels, size)) else None for size in sizes])
        for name, colour, labels in groups
    ]


def text(x: float, y: float, words: str, anchor: str = "start", colour: str = "#222222") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{escape(words)}</text>'


def draw(contenders: list[Contender], samples: list[Sample]) -> str:
    """Returns nothing unless default Socket ran, as every line is relative to it."""
    sizes, lines = speedups(contenders, samples)
    values = [value for _, _, line in lines for value in line if value]
    if not values:
        return ""
    top = math.ceil(max(values))

    def x(index: int) -> float:
        return LEFT + (RIGHT - LEFT) * (index + 0.5) / len(sizes)

    def y(value: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * value / top

    parts = [f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>']
    parts.append(text(LEFT, 24, "Speed of a two-rank all-reduce, as a multiple of NCCL's default Socket"))
    for level in range(top + 1):
        colour = "#222222" if level == 1 else "#dddddd"
        parts.append(f'<path d="M{LEFT} {y(level):.0f}H{RIGHT}" stroke="{colour}"/>')
        parts.append(text(LEFT - 8, y(level) + 4, f"{level} x", "end"))
    parts += [text(x(index), BOTTOM + 20, size_name(size), "middle") for index, size in enumerate(sizes)]
    for place, (name, colour, line) in enumerate(lines):
        points = [(x(index), y(value)) for index, value in enumerate(line) if value]
        route = " ".join(f"{px:.0f},{py:.0f}" for px, py in points)
        parts.append(f'<polyline points="{route}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts += [f'<circle cx="{px:.0f}" cy="{py:.0f}" r="3" fill="{colour}"/>' for px, py in points]
        parts.append(text(LEFT + place * (RIGHT - LEFT) / len(lines), 50, f"● {name}", colour=colour))
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" font-family="sans-serif" font-size="13">'
    return "\n".join([head, *parts, "</svg>\n"])


def draw_file(results: Path) -> str:
    raw = json.loads(results.read_text(encoding="utf-8-sig"))
    contenders = [Contender(label, settings) for label, settings in raw["contenders"].items()]
    return draw(contenders, [Sample(**sample) for sample in raw["samples"]])


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    try:
        chart = draw_file(Path(sys.argv[1]))
    except (OSError, ValueError, KeyError, TypeError) as error:
        sys.exit(f"{sys.argv[1]} is no results.json of test/gpu/run: {error}")
    if not chart:
        sys.exit(f"{sys.argv[1]} does not compare anything with '{DEFAULT_SOCKET}'")
    sys.stdout.buffer.write(chart.encode())
