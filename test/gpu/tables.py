"""Turns the speed part's samples into Markdown tables of medians, ranges and ratios."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

from contenders import DEFAULT_SOCKET, LIMIT, Contender

BANDWIDTH_FROM = 1 << 20


@dataclass(frozen=True)
class Sample:
    contender: str
    round: int
    bytes: int
    microseconds: float
    cpu_seconds_per_gb: float
    # What software NICs did for one all-reduce.
    doorbells: float = 0
    completions: float = 0
    gpu_operations: float = 0


@dataclass(frozen=True)
class Measure:
    title: str
    covers: Callable[[int], bool]
    of: Callable[[Sample], float]
    decimals: int


MEASURES = [
    Measure("Time, us (lower is better)", lambda size: size < BANDWIDTH_FROM, lambda s: s.microseconds, 1),
    Measure("GB/s (higher is better)", lambda size: size >= BANDWIDTH_FROM, lambda s: s.bytes / s.microseconds / 1e3, 2),
    Measure("CPU s/GB, both ranks", lambda size: size >= BANDWIDTH_FROM, lambda s: s.cpu_seconds_per_gb, 2),
    Measure("Busy cores, both ranks", lambda size: size < BANDWIDTH_FROM, lambda s: s.cpu_seconds_per_gb * s.bytes / s.microseconds / 1e3, 1),
]
COUNTS = [
    Measure("Doorbells, both ranks", lambda _: True, lambda s: s.doorbells, 1),
    Measure("Completions, both ranks", lambda _: True, lambda s: s.completions, 1),
    Measure("Operations on GPU memory, both ranks", lambda _: True, lambda s: s.gpu_operations, 1),
]


def size_name(size: int) -> str:
    for unit, shift in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if size % (1 << shift) == 0:
            return f"{size >> shift} {unit}"
    return f"{size} B"


def select(samples: list[Sample], label: str, size: int) -> list[Sample]:
    return [sample for sample in samples if sample.contender == label and sample.bytes == size]


def fastest(samples: list[Sample], labels: list[str], size: int) -> list[Sample]:
    candidates = [chosen for label in labels if (chosen := select(samples, label, size))]
    return min(candidates, key=lambda chosen: median(sample.microseconds for sample in chosen), default=[])


def figure(measure: Measure, samples: list[Sample]) -> str:
    values = [measure.of(sample) for sample in samples]
    if not values:
        return "failed"
    middle, low, high = (f"{value:.{measure.decimals}f}" for value in (median(values), min(values), max(values)))
    return middle if len(values) == 1 else f"{middle} ({low}-{high})"


def ratio(measure: Measure, ours: list[Sample], theirs: list[Sample]) -> str:
    if not ours or not theirs or not (divisor := median(map(measure.of, theirs))):
        return "-"
    return f"{median(map(measure.of, ours)) / divisor:.2f} x"


def table(measure: Measure, sizes: list[int], contenders: list[Contender], samples: list[Sample]) -> str:
    rows = [[measure.title, *map(size_name, sizes)], ["---"] * (1 + len(sizes))]
    for contender in contenders:
        rows.append([contender.label, *(figure(measure, select(samples, contender.label, size)) for size in sizes)])

    sockets = [contender.label for contender in contenders if contender.is_socket]
    yardsticks = {}
    if DEFAULT_SOCKET in sockets:
        yardsticks[DEFAULT_SOCKET] = [DEFAULT_SOCKET]
    if set(sockets) - {DEFAULT_SOCKET}:
        yardsticks["fastest socket"] = sockets
    if any(contender.label == LIMIT for contender in contenders):
        yardsticks[LIMIT] = [LIMIT]
    yardsticks |= {contender.label: [contender.label] for contender in contenders if contender.is_ib}
    for name, labels in yardsticks.items():
        for label in (contender.label for contender in contenders if contender.is_weft):
            ratios = (ratio(measure, select(samples, label, size), fastest(samples, labels, size)) for size in sizes)
            rows.append([f"**{label} / {name}**", *ratios])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def render(contenders: list[Contender], samples: list[Sample]) -> list[str]:
    """Returns one table for each measure that has samples."""
    all_sizes = sorted({sample.bytes for sample in samples})
    return [
        table(measure, sizes, contenders, samples)
        for measure in MEASURES + [count for count in COUNTS if any(map(count.of, samples))]
        if (sizes := list(filter(measure.covers, all_sizes)))
    ]
