"""The cost part: times calls with the profiler and without, and holds what the profiler adds to a call against the limits."""

from __future__ import annotations

import statistics
import time
from argparse import Namespace
from pathlib import Path

import by_turns
import speed
import toolkit
from processes import run_together
from results import Results

# Rounds differ by 3% over weft, and by 1% over the limit. Each takes about a second.
SECONDS = {"weft": 120, "limit": 30}
LIMITS = {8: (0.5, " us"), 1 << 20: (1, "%")}
STARTED = "records NCCL's calls"


def judge(name: str, output: str, results: Results) -> None:
    for size, (limit, unit) in LIMITS.items():
        rounds = by_turns.rounds_of(output, size)
        if not rounds:
            results.fail(name, f"no round at {size} bytes", output)
            continue
        low, added, high = by_turns.median_with_bounds([100 * (b / a - 1) if unit == "%" else b - a for a, b in rounds])
        text = (f"the profiler adds {added:+.2f}{unit} ({low:+.2f} to {high:+.2f}) to {statistics.median(a for a, _ in rounds):.1f} us "
                f"at {size} bytes, in {len(rounds)} rounds. The limit is {limit}{unit}.")
        if added < limit:
            results.passed.append(f"{name}: {text}")
        else:
            results.fail(name, text)


def run(args: Namespace, base: dict[str, str], scratch: Path, results: Results) -> None:
    nccl = toolkit.find_nccl(args.nccl)
    results.machine["NCCL"] = toolkit.nccl_version(nccl)
    program = by_turns.Program.build(toolkit.find_cuda(args.cuda), nccl, scratch)
    weft = speed.copy_per_rank(args.plugin, scratch, "weft")
    # The limit makes calls as short as they can be. Workers would run on other cores for each communicator.
    networks = {"weft": weft, "limit": [str(toolkit.build_plugin("limit", scratch))] * 2}
    settings = {"NCCL_WEFT_WORKERS": "0", "NCCL_PROTO": "^LL128", "NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "NET"}
    for name, network in networks.items():
        started = time.monotonic()
        sides = [
            [{"NCCL_NET_PLUGIN": network[rank], "NCCL_PROFILER_PLUGIN": profiler[rank]} for rank in (0, 1)]
            for profiler in (["none"] * 2, weft)
        ]
        launch = program.launch(SECONDS[name], list(LIMITS), sides, base | settings | {"NCCL_NET": name})
        (outcome,) = run_together([launch], SECONDS[name] + args.timeout)
        results.log(f"cost over {name}", by_turns.without_info(outcome.output), time.monotonic() - started)
        if outcome.problem or outcome.output.count(STARTED) != 2:
            results.fail(f"cost over {name}", outcome.problem or "NCCL did not start the profiler on both ranks", outcome.output)
        judge(f"cost over {name}", outcome.output, results)
