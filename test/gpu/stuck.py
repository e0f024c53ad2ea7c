"""The stuck part: injects faults into jobs of four PyTorch processes, and reads what weft says of each."""

from __future__ import annotations

import enum
import importlib.util
import itertools
import json
import multiprocessing
import multiprocessing.forkserver
import os
import re
import shutil
import signal
import subprocess
import sys
import time
import zlib
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from unittest import mock

import toolkit
from results import Results

RANKS, CULPRIT = 4, 2
STALL_SECONDS = 4
# A report may come this long after the timeout, and so may the line that follows the end of the wait.
REPORT_SECONDS = 5
# A second report would have come by then.
QUIET_SECONDS = 2
STEPS, STEP_SECONDS = 60, 0.1

CULPRIT_NAMED = rf"rank {CULPRIT} \([^)]*\)"
WAITS_FOR_CULPRIT = rf"for {CULPRIT_NAMED}, which "


class Fault(enum.Enum):
    """Each has a name, the report that it must get, and whether the wait can end."""

    FIRST_CALL = "missing at the first call", WAITS_FOR_CULPRIT + r"has not called it\.", True
    NEVER_CALLED = "never called", WAITS_FOR_CULPRIT + r"has not called it\. Its last call was AllReduce", True
    STOPPED = "stopped", WAITS_FOR_CULPRIT + "is stopped", True
    ACROSS = "a wait across two communicators", WAITS_FOR_CULPRIT + r"has not called it\..* 2 more ranks wait", True
    SEND = "a send with no receive", f"Send to .*(for {CULPRIT_NAMED}, which|, and {CULPRIT_NAMED}) has not called the matching Recv", True
    GPU = "the GPU has not begun", WAITS_FOR_CULPRIT + "called it .* GPU has not begun", True
    LINK = "a link does not deliver", rf"A transfer .*rank {CULPRIT}\b.* is stuck", False
    DIED = "died", WAITS_FOR_CULPRIT + "has died", False
    OPERATION = "another operation", f"called AllReduce .* {CULPRIT_NAMED} called AllGather", False
    COUNT = "another count", f"of 65536 float32, and {CULPRIT_NAMED} called AllReduce of 262144 float32", False
    TYPE = "another type", f"of 65536 float32, and {CULPRIT_NAMED} called AllReduce of 65536 float64", False
    ORDER = "different orders", f"different orders.* {CULPRIT_NAMED}", False

    def __init__(self, label: str, report: str, ends: bool) -> None:
        self.label, self.report, self.ends = label, report, ends


@dataclass(frozen=True)
class Mode:
    label: str
    settings: dict[str, str]
    in_graph: bool = False
    # Where NCCL shows less, the report says less.
    reports: dict[Fault, str] = field(default_factory=dict)


AS_NETWORK = Mode("weft", {"NCCL_NET_PLUGIN": "weft"})
ALONE = Mode(
    "profiler alone", {"NCCL_NET": "Socket", "NCCL_NET_PLUGIN": "none", "NCCL_PROFILER_PLUGIN": "weft"},
    reports={Fault.LINK: "No rank is missing, so a GPU has not begun it or a link does not deliver"},
)
IN_GRAPHS = Mode("graphs", AS_NETWORK.settings, in_graph=True, reports={Fault.GPU: WAITS_FOR_CULPRIT + "has not called it"})

# Starting a job takes long, so each suffers several faults. With none, it does uneven work.
JOBS: list[tuple[list[Fault], dict[str, str]]] = [
    ([Fault.FIRST_CALL, Fault.NEVER_CALLED, Fault.DIED], {}),
    ([Fault.STOPPED, Fault.OPERATION], {}),
    ([Fault.SEND, Fault.COUNT], {}),
    ([Fault.ACROSS, Fault.ORDER], {}),
    ([Fault.GPU, Fault.TYPE], {"NCCL_WEFT_GPU_TIMING": "all"}),
    ([Fault.LINK], {"NCCL_WEFT_FAILOVER": "0"}),  # or weft would mend the link
    ([], {}),
]

# The network's own failures, which follow a death or a message of the wrong size.
NETWORK_ERROR = re.compile(r"weft: (lost its connection|a network call failed|refused)")


class CheckFailed(Exception):
    """A job did not go as it should."""


def start_rank(rank: int, driver: Connection, environment: dict[str, str], folder: Path) -> None:
    importlib.import_module("stuck_rank").main(rank, driver, environment, folder)


class Job(ExitStack):
    """Four processes, which are killed at the end of the with block."""

    def __init__(self, name: str, environment: dict[str, str], scratch: Path, timeout: float) -> None:
        super().__init__()
        self.name, self.folder, self.timeout = name, scratch / name, timeout
        self.folder.mkdir()
        self.taken = [0] * RANKS
        self.pipes: list[Connection] = []
        self.pids: list[int] = []
        context = multiprocessing.get_context("forkserver")
        for rank in range(RANKS):
            (self.folder / f"{rank}.log").touch()
            ours, theirs = context.Pipe()
            own = {"RANK": str(rank), "NCCL_HOSTID": f"host{rank}", "SLURM_JOB_ID": str(zlib.crc32(name.encode()))}
            process = context.Process(target=start_rank, args=(rank, theirs, environment | own, self.folder))
            process.start()
            theirs.close()
            self.callback(process.kill)
            self.pipes.append(ours)
            self.pids.append(process.pid)

    def order(self, *words: object) -> None:
        for pipe in self.pipes:
            pipe.send(words)

    def await_done(self, what: str) -> None:
        deadline = time.monotonic() + self.timeout
        for rank, pipe in enumerate(self.pipes):
            if not pipe.poll(max(deadline - time.monotonic(), 0)):
                raise CheckFailed(f"rank {rank} did not finish {what} in {self.timeout} s")
            try:
                pipe.recv()
            except EOFError:
                raise CheckFailed(f"rank {rank} ended during {what}") from None

    def do(self, order: str, *arguments: object) -> None:
        self.order(order, *arguments)
        self.await_done(order)

    def output(self, rank: int) -> str:
        return (self.folder / f"{rank}.log").read_text(errors="replace")

    def transcript(self) -> str:
        return "".join(f"--- rank {rank}\n{self.output(rank)}" for rank in range(RANKS))

    def take_lines(self, within: float = 0) -> list[str]:
        """Returns weft's new lines as soon as there are any."""
        deadline = time.monotonic() + within
        while True:
            found = []
            for rank in range(RANKS):
                lines = re.findall(r"weft: .*(?=\n)", self.output(rank))
                found += [line for line in lines[self.taken[rank]:] if not NETWORK_ERROR.match(line)]
                self.taken[rank] = len(lines)
            if found or time.monotonic() >= deadline:
                return found
            time.sleep(0.05)


def problem_of(lines: list[str], wanted: str) -> str:
    """Returns why these lines are not the one report that is wanted, or an empty string."""
    if not lines:
        return f"no report came within {REPORT_SECONDS} s of the timeout"
    if len(lines) > 1:
        return f"{len(lines)} lines came: {lines}"
    return "" if re.search(wanted, lines[0]) else f"the report is wrong: {lines[0]}"


def check_fault(job: Job, fault: Fault, mode: Mode, results: Results) -> None:
    name = f"stuck, {mode.label}, {fault.label}"
    job.do("prepare", fault, mode.in_graph)
    if early := job.take_lines():
        results.fail(name, f"lines came before the fault: {early}")
    job.order("inject", fault)
    started = time.monotonic()
    lines = job.take_lines(within=STALL_SECONDS + REPORT_SECONDS)
    late = time.monotonic() - started - STALL_SECONDS
    time.sleep(QUIET_SECONDS)
    problem = problem_of(lines + job.take_lines() if lines else [], mode.reports.get(fault, fault.report))
    if fault.ends:
        os.kill(job.pids[CULPRIT], signal.SIGCONT)
        job.pipes[CULPRIT].send("go on")
        job.await_done(f"the calls after '{fault.label}'")
        if not problem and len(after := job.take_lines(within=REPORT_SECONDS)) != 1:
            problem = f"the end of the wait gave {len(after)} lines: {after}"
    if problem:
        results.fail(name, problem)
    else:
        results.passed.append(f"{name}, {late:.1f} s after the timeout: `{lines[0]}`")


def check_health(job: Job, mode: Mode, args: Namespace, results: Results) -> None:
    job.do("work_unevenly")
    worlds = {(c["called"], c["digest"]) for p in top(job, args)["snapshots"] for c in p.get("communicators", []) if c["size"] == RANKS}
    if len(worlds) != 1:
        raise CheckFailed(f"the ranks of a healthy job should have one count and digest, not {worlds}")
    job.do("close")
    if lines := job.take_lines(within=QUIET_SECONDS):
        raise CheckFailed(f"a healthy job printed {lines}")
    results.passed.append(f"stuck, {mode.label}: a healthy job with uneven work prints nothing, and its ranks agree on {min(worlds)[0]} calls.")


def top(job: Job, args: Namespace) -> dict:
    """Returns weft top's report, with only this job's processes."""
    answer = subprocess.run([args.weft, "top", "--once", "--json"], capture_output=True, text=True, timeout=args.timeout, check=False)
    if not answer.stdout:
        raise CheckFailed(f"weft top failed: {answer.stderr}")
    report = json.loads(answer.stdout)
    return report | {"snapshots": [p for p in report["snapshots"] if p["process"]["pid"] in job.pids]}


def run_job(job: Job, faults: list[Fault], mode: Mode, args: Namespace, results: Results) -> None:
    started = time.monotonic()
    try:
        with job:
            for fault in faults:
                check_fault(job, fault, mode, results)
            if not faults:
                check_health(job, mode, args, results)
    except (CheckFailed, OSError) as error:
        results.fail(job.name, str(error), job.transcript())
    results.log(job.name, job.transcript(), time.monotonic() - started)


def run_modes(modes: list[Mode], args: Namespace, base: dict[str, str], scratch: Path, results: Results) -> None:
    with ExitStack() as cleanup, ThreadPoolExecutor(len(modes) * len(JOBS)) as pool:
        jobs = []
        for mode, (number, (faults, settings)) in itertools.product(modes, enumerate(JOBS)):
            # NCCL connects during a capture, so a graph is never the first call.
            faults = [fault for fault in faults if not (mode.in_graph and fault == Fault.FIRST_CALL)]
            if faults or not mode.in_graph:
                job = Job(f"stuck, {mode.label}, job {number}", base | mode.settings | settings, scratch, args.timeout)
                jobs.append((cleanup.enter_context(job), faults, mode))
        for job, _, _ in jobs:  # a GPU that is busy with waits would slow the start of the others
            try:
                job.await_done("its start")
            except CheckFailed as error:
                results.fail(job.name, str(error), job.transcript())
                return
        list(pool.map(lambda each: run_job(*each, args, results), jobs))


def start_server(args: Namespace, base: dict[str, str], scratch: Path, results: Results) -> dict[str, str]:
    """Imports PyTorch once, in the process that all ranks are forked from. Returns the ranks' environment."""
    if importlib.util.find_spec("torch") is None:
        raise toolkit.SetupError(f"{sys.executable} has no PyTorch; put a python3 that has it first on the PATH")
    shutil.copy(args.plugin, scratch / "libnccl-net-weft.so")
    (scratch / "libnccl-profiler-weft.so").symlink_to("libnccl-net-weft.so")
    nccl = toolkit.find_nccl(args.nccl)
    results.machine["NCCL"] = toolkit.nccl_version(nccl)
    environment = {name: value for name, value in base.items() if name != "NCCL_DEBUG"} | {
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, [str(scratch), base.get("LD_LIBRARY_PATH")])),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(Path(__file__).parent), base.get("PYTHONPATH")])),
        "PYTHONDONTWRITEBYTECODE": "1", "OMP_NUM_THREADS": "1", "WORLD_SIZE": str(RANKS),
        "NCCL_WEFT_STALL_TIMEOUT": str(STALL_SECONDS), "NCCL_WEFT_WORKERS": "0",
        # PyTorch's watchdog would end a job that has lost a rank.
        "TORCH_NCCL_ASYNC_ERROR_HANDLING": "0", "TORCH_NCCL_ENABLE_MONITORING": "0",
    }
    multiprocessing.set_forkserver_preload(["stuck_rank"])
    with mock.patch.dict(os.environ, environment | ({"LD_PRELOAD": str(nccl.library)} if args.nccl else {}), clear=True):
        multiprocessing.forkserver.ensure_running()
    return environment


def check_slowness(args: Namespace, base: dict[str, str], scratch: Path, results: Results) -> None:
    """Two jobs take turns, as each needs the GPU to itself."""
    environment = base | AS_NETWORK.settings
    with Job("no rank is slow", environment, scratch, args.timeout) as even, Job("one rank is 10% slow", environment, scratch, args.timeout) as uneven:
        for job in (even, uneven):
            job.await_done("its start")
        for job, slowness, wanted in [(even, 1, None), (uneven, 1.1, uneven.pids[CULPRIT])]:
            job.do("train", STEPS, STEP_SECONDS, slowness)
            found = top(job, args).get("slow", {}).get("rank")
            said = f"weft top says `{found['summary']}`" if found else "weft top names none."
            if (found and found["process"]["pid"]) == wanted:
                results.passed.append(f"stuck, {job.name}: {said}")
            else:
                results.fail(f"stuck, {job.name}", said)


def run(args: Namespace, base: dict[str, str], scratch: Path, results: Results) -> None:
    environment = start_server(args, base, scratch, results)
    for modes in ([AS_NETWORK, IN_GRAPHS], [ALONE]):  # a process takes about 1 GB of the GPU's memory
        run_modes(modes, args, environment, scratch, results)
    try:
        check_slowness(args, environment, scratch, results)
    except CheckFailed as error:
        results.fail("stuck, a slow rank", str(error))
