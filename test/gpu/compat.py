"""The compat part: runs compat_rank.cc as two hosts on one GPU, once for each check, and reads NCCL's log."""

from __future__ import annotations

import math
import os
import re
import time
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import toolkit
from collectives import ROUTE
from processes import Launch, Outcome, run_together, transcript
from results import Results

# The first NCCL release that takes each table.
TABLES = {6: (2, 13), 7: (2, 19), 8: (2, 20), 9: (2, 24), 10: (2, 26), 11: (2, 28), 12: (2, 30)}
KEEP_LOADED = {"NCCL_NET_PLUGIN_REF_COUNT": "1"}

# Most of a check is start-up, which runs well side by side.
AT_ONCE = 3
CHECK_SECONDS = 30
PART_SECONDS = 62


@dataclass(frozen=True)
class Check:
    name: str
    steps: list[str]  # of compat_rank.cc, one communicator each
    settings: dict[str, str] = field(default_factory=dict)
    shows: list[str] = field(default_factory=list)  # patterns that each rank's log must hold
    table: int | None = None  # the only one to offer


def checks_for(release: tuple[int, ...]) -> list[Check]:
    tables = [table for table, first in TABLES.items() if release >= first]
    unloads = [r"Unloading plugin"] if release >= (2, 28) else []
    # Up to 2.23, NCCL names a table only if that is older than its own.
    named = tables if release >= (2, 24) else tables[:-1]
    checks = [
        Check(f"table v{table}", ["sum"], shows=[rf"(?i:Loaded net plugin) weft \(v{table}\)"] * (table in named), table=table)
        for table in reversed(tables)
    ]
    if release >= (2, 23):
        # NCCL's own bootstrap names an address here, and a plugin's a port number.
        checks.append(Check("bootstrap over weft", ["sum"], {"NCCL_OOB_NET_ENABLE": "1"}, [r"(?m)Bootstrap: Using \S+:\d+$"]))
    if release >= TABLES[10]:
        checks.append(Check("traffic class reaches weft", ["class"], shows=[r"NET/weft traffic class 96"]))
    return checks + [
        Check("destroy, then recreate", ["sum"] * 3, shows=unloads),
        Check("destroy, then recreate, with NCCL_NET_PLUGIN_REF_COUNT=1", ["sum"] * 2, KEEP_LOADED),
        Check("abort with traffic in flight, then recreate", ["abort", "sum"], KEEP_LOADED),
    ]


def with_only(table: int | None, library: bytes) -> bytes:
    """Returns the library with the names of its other tables spoilt, so that dlsym misses them."""
    for other in TABLES:
        if table not in (None, other):
            library = library.replace(b"ncclNetPlugin_v%d\0" % other, b"hideNetPlugin_v%d\0" % other)
    return library


def problem_of(check: Check, outcome: Outcome) -> str:
    """Returns why this rank's run does not pass the check, or an empty string."""
    done = outcome.output.count("step is done")
    if outcome.problem or done != len(check.steps):
        return f"{outcome.problem or 'ended'}, after {done} of {len(check.steps)} communicators"
    if outcome.output.count("Using network weft") < done:
        return "NCCL's log does not show weft for every communicator"
    routes = ROUTE.findall(outcome.output)
    if not routes or not all(route.startswith("NET/weft/") for route in routes):
        return f"NCCL's log shows connections via {', '.join(sorted(set(routes))) or 'nothing'}"
    missing = [pattern for pattern in check.shows if not re.search(pattern, outcome.output)]
    return f"NCCL's log does not show {missing[0]}" if missing else ""


def launches_of(check: Check, program: Path, plugin: Path, base: dict[str, str], folder: Path) -> list[Launch]:
    folder.mkdir()
    (folder / "libnccl-net-weft.so").write_bytes(with_only(check.table, plugin.read_bytes()))
    environment = {
        **base,
        "NCCL_NET_PLUGIN": "weft",
        "LD_LIBRARY_PATH": os.pathsep.join([str(folder), base["LD_LIBRARY_PATH"]]),
        "LOCAL_WORLD_SIZE": str(2 * AT_ONCE),
        "NCCL_DEBUG": "INFO",
        "NCCL_DEBUG_SUBSYS": "INIT,NET,ENV,BOOTSTRAP",
        **check.settings,
    }
    return [
        Launch([str(program), str(rank), str(folder), *check.steps], {**environment, "NCCL_HOSTID": f"host{rank}"})
        for rank in (0, 1)
    ]


def prepare(args: Namespace, base: dict[str, str], scratch: Path, results: Results) -> tuple[Path, dict[str, str]]:
    """Builds compat_rank.cc, and returns it with an environment in which it finds NCCL."""
    nccl = toolkit.find_nccl(args.nccl)
    link = [str(nccl.library), "-Wl,--allow-shlib-undefined"]
    program = toolkit.build("compat_rank", toolkit.find_cuda(args.cuda), nccl, scratch, *link)
    search_path = os.pathsep.join(filter(None, [str(nccl.library.parent), base.get("LD_LIBRARY_PATH")]))
    results.machine["NCCL"] = toolkit.nccl_version(nccl)
    return program, {**base, "LD_LIBRARY_PATH": search_path}


def side_by_side(
    jobs: dict[str, list[Launch]], args: Namespace, results: Results, deadline: float = math.inf
) -> Iterator[tuple[str, list[Outcome]]]:
    """Runs and logs the named jobs, a few at once, and yields their outcomes in order."""

    def run_job(launches: list[Launch]) -> tuple[list[Outcome], float]:
        started = time.monotonic()
        limit = max(round(min(args.timeout, CHECK_SECONDS, deadline - started)), 0)
        return run_together(launches, limit), time.monotonic() - started

    with ThreadPoolExecutor(AT_ONCE) as pool:
        for name, (outcomes, seconds) in zip(jobs, pool.map(run_job, jobs.values())):
            results.log(name, transcript(outcomes), seconds)
            yield name, outcomes


def run(args: Namespace, base: dict[str, str], scratch: Path, results: Results) -> None:
    deadline = time.monotonic() + PART_SECONDS
    program, base = prepare(args, base, scratch, results)
    release = results.machine["NCCL"]
    checks = checks_for(toolkit.numbers_of(release))
    jobs = {
        f"compat, {check.name}": launches_of(check, program, args.plugin, base, scratch / str(number))
        for number, check in enumerate(checks)
    }
    for (name, outcomes), check in zip(side_by_side(jobs, args, results, deadline), checks):
        problems = [problem_of(check, outcome) for outcome in outcomes]
        for rank, (outcome, problem) in enumerate(zip(outcomes, problems)):
            if problem:
                results.fail(f"{name}, rank {rank}", problem, outcome.output)
        if not any(problems):
            results.passed.append(f"NCCL {release}, {check.name}: exact sums, via NET/weft.")
