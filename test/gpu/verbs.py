"""The verbs part: two_ranks.cc on software NICs, over weft and over NCCL's own IB transport."""

from __future__ import annotations

import re
import statistics
import time
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path

import by_turns
import compat
import failover
import speed
import tables
import toolkit
from contenders import Contender
from processes import Launch, Outcome, run_together
from results import Results

SETTINGS = {
    "TWO_RANKS_HCA_0": "mlx5_0,mlx5_1",
    "TWO_RANKS_HCA_1": "mlx5_2,mlx5_3",
    "NCCL_DEBUG": "INFO",
    "NCCL_DEBUG_SUBSYS": "INIT,NET,ENV",
    # NCCL 2.28 crashes while it looks for GPU-initiated networking without libmlx5.
    "NCCL_GIN_TYPE": "0",
    # A NIC's copy must not share a hardware queue with the kernel that waits for it.
    "CUDA_DEVICE_MAX_CONNECTIONS": "32",
}
MEMORIES = {"host": {"NCCL_NET_GDR_LEVEL": "LOC"}, "gpu": {}}
WEFT, IB = Contender("weft", {}), Contender("ib", {"NCCL_NET": "IB"})
SIZES = {**failover.SIZES, "LL128": [8, 64 << 10, 1 << 20, 8 << 20]}
# Each of softhost's three faults strikes each rank.
FAULTS = 6
# How long weft and NCCL's transport take turns, for each of --rounds.
TURN_SECONDS = 20

CHANNEL = re.compile(r"\[(?:send|receive)\] via NET/(\w+)/\d+(/GDRDMA)?")
SUMMARY = re.compile(r"\d+ all-reduces are exact after \d+ faults")
MOVED = re.compile(r"NET/weft .*route .*Moving its connections")


@dataclass(frozen=True)
class Check:
    transport: Contender
    memory: str
    protocol: str
    flushes: bool = False  # as NCCL asks before Hopper
    grouped: bool = False  # a rank's two NICs are one device, and not each other's standby

    @property
    def name(self) -> str:
        return f"{self.transport.label}, {self.memory} memory, {self.protocol}" + ", flushed" * self.flushes + ", grouped" * self.grouped

    @property
    def settings(self) -> dict[str, str]:
        return {
            **self.transport.settings, **MEMORIES[self.memory], "NCCL_PROTO": self.protocol,
            "NCCL_NET_FORCE_FLUSH": str(int(self.flushes)), "TWO_RANKS_FAULTS": str(FAULTS if self.transport.is_weft else 0),
        }


CHECKS = [
    *(Check(transport, memory, protocol) for transport in (WEFT, IB) for memory in MEMORIES for protocol in SIZES),
    Check(WEFT, "gpu", "Simple", flushes=True),
    Check(WEFT, "gpu", "LL128", grouped=True),
]


def channels_of(output: str) -> set[str]:
    return {net + suffix for net, suffix in CHANNEL.findall(output)}


def wrong_channels(output: str, transport: Contender, memory: str) -> str:
    """Returns why NCCL's log does not show this transport and memory on every channel, or an empty string."""
    shown = channels_of(output)
    wanted = ("weft" if transport.is_weft else "IB") + ("/GDRDMA" if memory == "gpu" else "")
    return "" if shown == {wanted} else f"NCCL's log shows channels by {sorted(shown)}, and not only by {wanted}"


def problem_of(check: Check, outcome: Outcome) -> str:
    """Returns why the run does not pass the check, or an empty string."""
    if outcome.problem:
        return outcome.problem
    if not SUMMARY.search(outcome.output):
        return "ended without a summary"
    if set(re.findall(r"NCCL_PROTO set by environment to (\S+)", outcome.output)) != {check.protocol}:
        return f"NCCL's log does not show that it was held to {check.protocol}"
    if check.transport.is_weft and not MOVED.search(outcome.output):
        return "weft's log shows no move to another NIC"
    return wrong_channels(outcome.output, check.transport, check.memory)


def describe_turns(output: str, size: int) -> str:
    """Returns weft's time beside that of NCCL's transport, which is the first side."""
    rounds = by_turns.rounds_of(output, size)
    low, middle, high = by_turns.median_with_bounds([ours / theirs for theirs, ours in rounds])
    return (f"{middle:.3f} ({low:.3f} to {high:.3f}) of NCCL's {statistics.median(theirs for theirs, _ in rounds):.1f} us "
            f"at {tables.size_name(size)}, in {len(rounds)} rounds")


@dataclass(frozen=True)
class Runner:
    args: Namespace
    results: Results
    scratch: Path
    softhost: list[str]
    program: list[str]
    base: dict[str, str]

    def launch(self, contender: Contender, sizes: list[int], *options: str) -> Launch:
        environment = speed.environment_of(contender, self.base, self.args.plugin, self.scratch)
        return Launch([*self.softhost, *options, *self.program, *map(str, sizes)], environment)

    def check_sums(self) -> None:
        jobs = {
            f"verbs, {c.name}": [self.launch(Contender("check", c.settings), SIZES[c.protocol], *["-gpus=1"] * c.grouped)]
            for c in CHECKS
        }
        for (name, (outcome,)), check in zip(compat.side_by_side(jobs, self.args, self.results), CHECKS):
            if problem := problem_of(check, outcome):
                self.results.fail(name, problem, outcome.output)
            else:
                moves = f", with {len(MOVED.findall(outcome.output))} moves in the log" if check.transport.is_weft else ""
                self.results.passed.append(f"Verbs, {check.name}: {SUMMARY.search(outcome.output)[0]}{moves}.")

    def compare(self, memory: str, transports: list[Contender], rounds: int) -> None:
        contenders = [Contender(f"{t.label}-{memory}", {**t.settings, **MEMORIES[memory]}) for t in transports]
        self.results.comparisons[f"Software NICs, {memory} memory"] = contenders
        by_label = {contender.label: contender for contender in contenders}
        launches = {label: self.launch(contender, self.args.sizes, "-timed") for label, contender in by_label.items()}
        speed.interleave(launches, rounds, self.args, self.results, lambda label, output: wrong_channels(output, by_label[label], memory))

    def take_turns(self, program: by_turns.Program, weft: Contender, seconds: int) -> None:
        """Separate runs differ by a fifth, so only turns within one process show a few percent."""
        name, started = f"Verbs by turns, {weft.label}", time.monotonic()
        environment = speed.environment_of(weft, self.base | MEMORIES["host"], self.args.plugin, self.scratch)
        del environment["NCCL_NET"]  # NCCL would read it for every communicator, and so for both sides
        sides = [
            [{"NCCL_NET_PLUGIN": plugins[rank], "NCCL_IB_HCA": SETTINGS[f"TWO_RANKS_HCA_{rank}"]} for rank in (0, 1)]
            for plugins in (["none"] * 2, [environment[f"TWO_RANKS_PLUGIN_{rank}"] for rank in (0, 1)])
        ]
        launch = program.launch(seconds, self.args.sizes, sides, environment)
        (outcome,) = run_together([Launch([*self.softhost, "-timed", *launch.command], launch.environment)], seconds + self.args.timeout)
        self.results.log(name, by_turns.without_info(outcome.output), time.monotonic() - started)
        shown = channels_of(outcome.output)
        if outcome.problem or shown != {"IB", "weft"}:
            self.results.fail(name, outcome.problem or f"NCCL's log shows channels by {sorted(shown)}", outcome.output)
        else:
            self.results.passed += [f"{name}: it takes {describe_turns(outcome.output, size)}." for size in self.args.sizes]

    def judge_gpu_operations(self) -> None:
        for size in self.args.sizes:
            ours, theirs = (tables.select(self.results.samples, f"{t.label}-gpu", size) for t in (WEFT, IB))
            if ours and theirs and ours[0].gpu_operations > theirs[0].gpu_operations:
                self.results.fail("verbs", f"weft takes more operations on GPU memory than NCCL at {tables.size_name(size)}")


def runner(args: Namespace, base: dict[str, str], scratch: Path, results: Results) -> Runner:
    softhost = args.softhost or toolkit.build_softhost(scratch)
    program, base = speed.prepare_program(args, {**base, **SETTINGS}, scratch, results)
    return Runner(args, results, scratch, [str(softhost.absolute()), "-gpu", toolkit.gpu_address()], program, base)


def run(args: Namespace, base: dict[str, str], scratch: Path, results: Results) -> None:
    r = runner(args, base, scratch, results)
    r.check_sums()
    # Each operation on GPU memory waits for CUDA, so only the counts mean much, and one round gives those.
    r.compare("gpu", [WEFT, IB], 1)
    r.judge_gpu_operations()
    added = [contender for contender in args.add if contender.is_weft]
    r.compare("host", [WEFT, IB, *added], args.rounds)
    program = by_turns.Program.build(toolkit.find_cuda(args.cuda), toolkit.find_nccl(args.nccl), scratch)
    for weft in (WEFT, *added):
        r.take_turns(program, weft, TURN_SECONDS * args.rounds)
