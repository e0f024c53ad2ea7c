"""The failover part: two_ranks.cc checks all-reduces while it cuts weft's data connections."""

from __future__ import annotations

import re
import time
from argparse import Namespace
from pathlib import Path

import speed
from contenders import Contender
from processes import Launch, Outcome, run_together
from results import Results

SECONDS = 8
# Below the ports that any kernel hands out by itself, so that none of NCCL's sockets is among them.
PORTS = "10000-10099"
SIZES = {"LL": [8, 4 << 10, 64 << 10, 1 << 20], "Simple": [8, 64 << 10, 1 << 20, 8 << 20]}

SUMMARY = re.compile(r"(\d+) all-reduces are exact after (\d+) cuts of (\d+) sockets and (\d+) recoveries")
NOTICED = re.compile(r"NET/weft .* route .* was lost")


def problem_of(outcome: Outcome) -> str:
    """Returns why this run proves nothing about failover, or an empty string."""
    if outcome.problem:
        return outcome.problem
    summary = SUMMARY.search(outcome.output)
    if not summary:
        return "ended without a summary"
    _, cuts, _, recoveries = map(int, summary.groups())
    if cuts == 0:
        return "found no data connection to cut"
    if recoveries == 0:
        return "never recovered from a cut"
    if not NOTICED.search(outcome.output):
        return "weft's log shows no lost connection"
    return ""


def run(args: Namespace, base: dict[str, str], scratch: Path, results: Results) -> None:
    command, base = speed.prepare_program(args, base, scratch, results)
    for protocol, sizes in SIZES.items():
        name = f"failover, {protocol}"
        settings = {"NCCL_PROTO": protocol, "NCCL_WEFT_PORT_RANGE": PORTS, "TWO_RANKS_CUT_SECONDS": str(SECONDS)}
        environment = speed.environment_of(Contender(protocol, settings), base, args.plugin, scratch)
        started = time.monotonic()
        (outcome,) = run_together([Launch([*command, *map(str, sizes)], environment)], args.timeout)
        results.log(name, outcome.output, time.monotonic() - started)
        if problem := problem_of(outcome):
            results.fail(name, problem, outcome.output)
        else:
            results.passed.append(f"Failover, {protocol}: {SUMMARY.search(outcome.output)[0]} in {SECONDS} s.")
