"""Runs by_turns.cc, which times two set-ups in one process, and reads its rounds."""

from __future__ import annotations

import math
import re
import statistics
from dataclasses import dataclass
from pathlib import Path

import speed
import toolkit
from processes import Launch

ROUND = re.compile(r"round (\d+) B ([\d.]+) us and ([\d.]+) us")
# What each of the two ranks gets before it loads NCCL. Both sides must name the same variables.
Side = list[dict[str, str]]


@dataclass(frozen=True)
class Program:
    path: Path
    libraries: list[str]

    @staticmethod
    def build(cuda: toolkit.Installation, nccl: toolkit.Installation, scratch: Path) -> Program:
        libraries = [copy for side in ("first", "second") for copy in speed.copy_per_rank(nccl.library, scratch, side)]
        return Program(toolkit.build("by_turns", cuda, nccl, scratch), libraries)

    def launch(self, seconds: int, sizes: list[int], sides: list[Side], environment: dict[str, str]) -> Launch:
        own = {
            f"BY_TURNS_{side}_{rank}": "\n".join(f"{name}={value}" for name, value in settings.items())
            for side, ranks in enumerate(sides)
            for rank, settings in enumerate(ranks)
        }
        return Launch([str(self.path), str(seconds), *self.libraries, *map(str, sizes)], environment | own)


def rounds_of(output: str, size: int) -> list[tuple[float, float]]:
    """Returns the microseconds of the first side and of the second, for each round."""
    return [(float(first), float(second)) for found, first, second in ROUND.findall(output) if int(found) == size]


def median_with_bounds(values: list[float]) -> tuple[float, float, float]:
    """Returns the median between the bounds that hold the true one 19 times in 20."""
    ordered = sorted(values)
    beyond = max(math.floor(len(ordered) / 2 - 0.98 * math.sqrt(len(ordered))) - 1, 0)
    return ordered[beyond], statistics.median(ordered), ordered[-1 - beyond]


def without_info(output: str) -> str:
    return re.sub(r".* NCCL INFO .*\n", "", output)
