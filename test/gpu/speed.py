"""The speed part: runs two_ranks.cc for each contender, in interleaved rounds."""

from __future__ import annotations

import os
import re
import shutil
import time
from argparse import ArgumentTypeError, Namespace
from collections.abc import Callable
from pathlib import Path

import toolkit
from contenders import Contender
from processes import Launch, run_together
from results import Results
from tables import Sample

RESULT_LINE = re.compile(r"result +(\d+) B +([\d.]+) us +[\d.]+ GB/s +([\d.]+) cpu-s/GB(.*)")
# Takes a contender's label and output, and returns why the run does not count, or an empty string.
Objection = Callable[[str, str], str]


def parse_sizes(text: str) -> list[int]:
    sizes = set()
    for word in re.split(r"\s*,\s*|\s+(?=\d)", text.strip()):
        match = re.fullmatch(r"(\d+)\s*(?:([kmg])i?)?b?", word.lower())
        size = int(match[1]) << {None: 0, "k": 10, "m": 20, "g": 30}[match[2]] if match else 0
        if size == 0 or size % 4:
            raise ArgumentTypeError(f"'{word}' is not a size such as 8, 64K or 16MiB, in whole 4-byte elements")
        sizes.add(size)
    return sorted(sizes)


def copy_per_rank(library: Path, folder: Path, name: str) -> list[str]:
    """The loader maps one file once, so each rank needs a file of its own."""
    return [str(shutil.copy(library, folder / f"{name}-{rank}.so")) for rank in (0, 1)]


def with_own_host_ids(copies: list[str]) -> dict[str, str]:
    """Up to 2.22, NCCL reads NCCL_HOSTID for each communicator. So each copy gets another name for it, and this returns the values."""
    for rank, copy in enumerate(map(Path, copies)):
        copy.write_bytes(copy.read_bytes().replace(b"NCCL_HOSTID\0", b"NCCL_HOST_%d\0" % rank))
    return {f"NCCL_HOST_{rank}": f"host{rank}" for rank in range(len(copies))}


def environment_of(contender: Contender, base: dict[str, str], weft: Path, scratch: Path) -> dict[str, str]:
    # LOCAL_WORLD_SIZE says, as a launcher would, that two ranks share this machine's cores.
    environment = {**base, "LOCAL_WORLD_SIZE": "2", **contender.settings}
    if contender.is_socket or contender.is_ib:
        return {**environment, "NCCL_NET_PLUGIN": "none"}
    library = Path(environment.pop("NCCL_NET_PLUGIN", weft))
    if contender.is_limit:
        library = toolkit.build_plugin("limit", scratch)
        environment |= {"NCCL_PROTO": "^LL128", "TWO_RANKS_UNCHECKED": "1"}
    if not library.is_file():
        raise toolkit.SetupError(f"{contender.label}: NCCL_NET_PLUGIN must be a library's path, and '{library}' is not")
    for rank, copy in enumerate(copy_per_rank(library, scratch, f"plugin-{contender.label}")):
        environment[f"TWO_RANKS_PLUGIN_{rank}"] = copy
    return environment


def run_once(label: str, number: int, launch: Launch, args: Namespace, results: Results, objection: Objection) -> bool:
    """Records one run, and reports whether it measured every size."""
    name = f"{label}, round {number}"
    started = time.monotonic()
    (outcome,) = run_together([launch], args.timeout)
    samples = [
        Sample(label, number, int(size), float(microseconds), float(cpu), *map(float, counts.split()[::2]))
        for size, microseconds, cpu, counts in RESULT_LINE.findall(outcome.output)
    ]
    results.samples += samples
    results.log(name, outcome.output, time.monotonic() - started)

    complete = len(samples) == len(args.sizes)
    if not complete:
        where = f"at {args.sizes[len(samples)]} bytes" if samples else "before its first result"
        results.fail(name, f"{outcome.problem or 'ended'}, {where}", outcome.output)
    elif outcome.problem:
        results.fail(name, f"{outcome.problem}, while shutting down (its figures are kept)", outcome.output)
    elif problem := objection(label, outcome.output):
        results.fail(name, problem, outcome.output)
    return complete


def interleave(launches: dict[str, Launch], rounds: int, args: Namespace, results: Results, objection: Objection = lambda *_: "") -> None:
    order = list(launches)
    for number in range(1, rounds + 1):
        complete = [label for label in order if run_once(label, number, launches[label], args, results, objection)]
        # A contender that cannot finish its first run would only spend GPU time on more.
        if number == 1:
            order = complete
        order = order[1:] + order[:1]


def prepare_program(args: Namespace, base: dict[str, str], scratch: Path, results: Results) -> tuple[list[str], dict[str, str]]:
    """Returns two_ranks.cc's command, less the sizes, and the environment that it needs."""
    nccl = toolkit.find_nccl(args.nccl)
    program = args.program or toolkit.build("two_ranks", toolkit.find_cuda(args.cuda), nccl, scratch)
    copies = copy_per_rank(nccl.library, scratch, "nccl")
    if toolkit.numbers_of(toolkit.nccl_version(nccl)) < (2, 23):
        base = {**base, **with_own_host_ids(copies)}
    command = [str(program.absolute()), *copies]
    # The copies of libnccl no longer lie beside the libraries that it may need.
    search_path = os.pathsep.join(filter(None, [base.get("LD_LIBRARY_PATH"), str(nccl.library.parent)]))
    results.machine["NCCL"] = toolkit.nccl_version(nccl)
    return command, {**base, "LD_LIBRARY_PATH": search_path}


def run(args: Namespace, base: dict[str, str], scratch: Path, results: Results) -> None:
    command, base = prepare_program(args, base, scratch, results)
    command += map(str, args.sizes)
    if args.cores:
        base["TWO_RANKS_CORES"] = results.machine["cores a rank"] = str(args.cores)
    launches = {
        contender.label: Launch(command, environment_of(contender, base, args.plugin, scratch))
        for contender in args.contenders
    }
    results.contenders = args.contenders
    interleave(launches, args.rounds, args, results)
