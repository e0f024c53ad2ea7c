"""The torch part: starts torch_rank.py as several hosts on one GPU, and reads NCCL's log."""

from __future__ import annotations

import importlib.util
import os
import re
import shutil
import sys
import time
from argparse import Namespace
from pathlib import Path

from processes import Launch, Outcome, run_together, transcript
from results import Results
from toolkit import SetupError

PROTOCOLS = {
    # Send and receive ignore NCCL_PROTO: small ones use LL only when given buffers for it.
    "LL": {"NCCL_PROTO": "LL", "NCCL_ALLOC_P2P_NET_LL_BUFFERS": "1"},
    "Simple": {"NCCL_PROTO": "Simple"},
}

ROUTE = re.compile(r"Channel \d+.* via (\S+)")
SUMMARY = re.compile(r"all (\d+) results are exact")


def problem_of(outcome: Outcome, protocol: str) -> str:
    """Returns why this rank's run proves nothing about weft, or an empty string."""
    if outcome.problem:
        return outcome.problem
    if not SUMMARY.search(outcome.output):
        return "ended without a summary"
    routes = ROUTE.findall(outcome.output)
    if not routes:
        return "NCCL's log shows no connection"
    if others := sorted({route for route in routes if not route.startswith("NET/weft/")}):
        return f"NCCL's log shows connections via {', '.join(others)}"
    if not re.search(rf"NCCL_PROTO set by environment to {protocol}\b", outcome.output):
        return f"NCCL's log does not show NCCL_PROTO={protocol}"
    return ""


def run_protocol(protocol: str, args: Namespace, environment: dict[str, str], scratch: Path, results: Results) -> None:
    script = Path(__file__).with_name("torch_rank.py")
    rendezvous = scratch / f"rendezvous-{protocol}"
    launches = [
        Launch(
            [sys.executable, "-u", str(script), str(rank), str(args.ranks), str(rendezvous)],
            {**environment, **PROTOCOLS[protocol], "NCCL_HOSTID": f"host{rank}"},
        )
        for rank in range(args.ranks)
    ]
    started = time.monotonic()
    outcomes = run_together(launches, args.timeout)
    everything = transcript(outcomes)
    results.log(f"torch, {protocol}", everything, time.monotonic() - started)

    problems = [problem_of(outcome, protocol) for outcome in outcomes]
    for rank, (outcome, problem) in enumerate(zip(outcomes, problems)):
        if problem:
            results.fail(f"torch, {protocol}, rank {rank}", problem, outcome.output)
    if not any(problems):
        exact = sum(map(int, SUMMARY.findall(everything)))
        results.passed.append(
            f"PyTorch, {protocol}: all {exact} results of {args.ranks} processes are exact, "
            f"and all {len(ROUTE.findall(everything))} connection ends in NCCL's log go via NET/weft."
        )


def run(args: Namespace, base: dict[str, str], scratch: Path, results: Results) -> None:
    if importlib.util.find_spec("torch") is None:
        raise SetupError(f"{sys.executable} has no PyTorch; put a python3 that has it first on the PATH")
    # Found by name on the library path, the way a job finds it.
    shutil.copy(args.plugin, scratch / "libnccl-net-weft.so")
    environment = {
        **base,
        "NCCL_NET_PLUGIN": "weft",
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, [str(scratch), base.get("LD_LIBRARY_PATH")])),
        "LOCAL_WORLD_SIZE": str(args.ranks),
        "NCCL_DEBUG": "INFO",
        "NCCL_DEBUG_SUBSYS": "INIT,NET,ENV",
        "OMP_NUM_THREADS": "1",
    }
    for protocol in PROTOCOLS:
        run_protocol(protocol, args, environment, scratch, results)
