"""The protocols part: gives two hosts on one GPU values of NCCL_PROTO, and reads what NCCL and weft make of them."""

from __future__ import annotations

import re
from argparse import Namespace
from dataclasses import dataclass, field
from pathlib import Path

import compat
import toolkit
from processes import Launch, Outcome, transcript
from results import Results

CHOSEN = re.compile(r"Bytes -> Algo \w+ proto (\w+)")
NUMBERED = {"0": "LL", "1": "LL128", "2": "SIMPLE"}  # in the logs of older releases
INVALID_USAGE = "failed with 5"


@dataclass(frozen=True)
class Case:
    name: str
    values: tuple[str | None, str | None]  # of NCCL_PROTO, by rank
    # The protocols that NCCL's log may show. Without any, the job runs with NCCL_DEBUG unset.
    chosen: frozenset[str] = frozenset()
    refused: bool = False
    shows: str = ""  # a pattern that each rank's output must hold, or one rank's after a refusal
    hides: str = ""
    settings: dict[str, str] = field(default_factory=dict)
    since: tuple[int, ...] = ()  # the first release of NCCL that can read the values


def both(value: str | None) -> tuple[str | None, str | None]:
    return value, value


SAFE = frozenset({"LL", "SIMPLE"})
CASES = [
    Case("unset is left alone, and NCCL avoids LL128", both(None), SAFE, hides="NCCL_PROTO set by environment"),
    Case("a healthy job prints nothing", both(None), hides="weft"),
    Case("^LL is narrowed", both("^LL"), frozenset({"SIMPLE"}), shows="NCCL_PROTO set by environment to Simple"),
    Case("a clause is narrowed", both("Simple;allreduce:LL,LL128"), frozenset({"LL"}), shows="to Simple;allreduce:LL\n", since=(2, 24)),
    Case("narrowing is printed", both("^LL"), shows="(?m)^weft: narrowed NCCL_PROTO"),
    Case("NCCL_WEFT_STDERR=0 prints nothing", both("^LL"), hides="weft", settings={"NCCL_WEFT_STDERR": "0"}),
    Case("equal meanings agree", ("^LL128", "simple,ll"), SAFE),
    Case("LL128 alone is refused", both("LL128"), refused=True, shows="(?m)^weft: refused: .*allows LL128"),
    Case("ranks that differ are refused", ("LL", "Simple"), refused=True, shows="(?m)^weft: refused: .*Set NCCL_PROTO=Simple"),
]


def problem_of(case: Case, outcomes: list[Outcome]) -> str:
    """Returns why the two ranks' runs do not pass the case, or an empty string."""
    outputs = [outcome.output for outcome in outcomes]
    everything = "".join(outputs)
    if case.refused:
        if "WRONG DATA" in everything or "step is done" in everything or INVALID_USAGE not in everything:
            return f"the job did not end with ncclInvalidUsage: {outcomes[0].problem or 'rank 0 ended well'}"
        outputs = [everything]
    elif failed := [outcome for outcome in outcomes if outcome.problem or "step is done" not in outcome.output]:
        return failed[0].problem or "ended early"
    chosen = {NUMBERED.get(word, word) for word in CHOSEN.findall(everything)}
    if case.chosen and not (chosen and chosen <= case.chosen):
        return f"NCCL's log shows the protocols {sorted(chosen)}"
    if not all(re.search(case.shows, output) for output in outputs):
        return f"the output does not show {case.shows}"
    return f"the output shows {case.hides}" if case.hides and case.hides in everything else ""


def with_case(launch: Launch, case: Case, value: str | None) -> Launch:
    environment = {**launch.environment, **case.settings, "NCCL_DEBUG_SUBSYS": "INIT,NET,ENV,TUNING"}
    if value is not None:
        environment["NCCL_PROTO"] = value
    if not case.chosen:
        del environment["NCCL_DEBUG"]
    return Launch(launch.command, environment)


def run(args: Namespace, base: dict[str, str], scratch: Path, results: Results) -> None:
    program, base = compat.prepare(args, base, scratch, results)
    release = toolkit.numbers_of(results.machine["NCCL"])
    cases = [case for case in CASES if release >= case.since]
    if release < (2, 23):
        # NCCL 2.22 crashes when any network fails a connection that a collective asked for.
        base["NCCL_RUNTIME_CONNECT"] = "0"
    jobs = {}
    for number, case in enumerate(cases):
        plain = compat.launches_of(compat.Check(case.name, ["sum"]), program, args.plugin, base, scratch / str(number))
        jobs[f"protocols, {case.name}"] = [with_case(launch, case, value) for launch, value in zip(plain, case.values)]
    for (name, outcomes), case in zip(compat.side_by_side(jobs, args, results), cases):
        if problem := problem_of(case, outcomes):
            results.fail(name, problem, transcript(outcomes))
        else:
            results.passed.append(f"Protocols, {case.name}{'' if case.refused else ': exact sums'}.")
