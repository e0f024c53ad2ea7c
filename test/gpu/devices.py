"""The devices part: on the verbs part's made-up host, NCCL must take weft's own topology and its names for devices."""

from __future__ import annotations

import re
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path

import compat
import toolkit
import verbs
from contenders import Contender
from processes import Outcome
from results import Results

SIZES = [8, 1 << 20]


@dataclass(frozen=True)
class Check:
    name: str
    options: list[str]  # softhost's
    settings: dict[str, str]
    shows: list[str]  # patterns that the log must hold


def checks_for(release: tuple[int, ...]) -> list[Check]:
    # From this release on, NCCL's own verbs code enters the same NICs in the topology, as taking GPU memory.
    has_rival = release >= (2, 29, 7)
    return [
        Check(
            "plans for both cards of a device, from a file in weft's memory", ["-gpus=1"], {"NCCL_NET_GDR_LEVEL": "LOC"},
            [r"NCCL_TOPO_FILE set by environment to /proc/\d+/fd/\./\d+", r"PCI\[96\.0\] - NIC"],  # one card has 48 GB/s
        ),
        Check(
            "gives no GPU memory to a device under NCCL_WEFT_GDR=off", [], {"NCCL_WEFT_GDR": "off", "NCCL_GIN_TYPE": "-1" if has_rival else "0"},
            [r"Disabled for HCA \d 'mlx5_0-host'", *[r"Enabled for HCA \d 'mlx5_0'"] * has_rival],
        ),
    ]


def problem_of(check: Check, outcome: Outcome) -> str:
    """Returns why the run does not pass the check, or an empty string."""
    if outcome.problem or not verbs.SUMMARY.search(outcome.output):
        return outcome.problem or "ended without a summary"
    missing = [pattern for pattern in check.shows if not re.search(pattern, outcome.output)]
    return f"NCCL's log does not show {missing[0]}" if missing else verbs.wrong_channels(outcome.output, verbs.WEFT, "host")


def run(args: Namespace, base: dict[str, str], scratch: Path, results: Results) -> None:
    runner = verbs.runner(args, base, scratch, results)
    release = results.machine["NCCL"]
    checks = checks_for(toolkit.numbers_of(release))
    shared = {"TWO_RANKS_FAULTS": "0", "NCCL_DEBUG_SUBSYS": "INIT,NET,ENV,GRAPH"}
    jobs = {
        f"devices, {check.name}": [runner.launch(Contender("check", {**shared, **check.settings}), SIZES, *check.options)]
        for check in checks
    }
    for (name, (outcome,)), check in zip(compat.side_by_side(jobs, args, results), checks):
        if problem := problem_of(check, outcome):
            results.fail(name, problem, outcome.output)
        else:
            results.passed.append(f"NCCL {release} {check.name}: exact sums on software NICs.")
