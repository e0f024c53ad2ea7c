"""Runs a group of processes under one time limit, and leaves none of them behind."""

from __future__ import annotations

import signal
import subprocess
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass

# After one process fails, the others get this long to say what they saw.
GRACE_SECONDS = 2


@dataclass(frozen=True)
class Launch:
    command: list[str]
    environment: dict[str, str]


@dataclass(frozen=True)
class Outcome:
    output: str
    problem: str  # empty after a clean exit


def run_together(launches: list[Launch], timeout: float) -> list[Outcome]:
    with ExitStack() as cleanup:
        logs = [cleanup.enter_context(tempfile.TemporaryFile()) for _ in launches]
        children = []
        for launch, log in zip(launches, logs):
            child = subprocess.Popen(
                launch.command, env=launch.environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
            cleanup.callback(child.wait)
            cleanup.callback(child.kill)
            children.append(child)

        deadline = time.monotonic() + timeout
        why_killed = f"still running after {timeout} s"
        while None in (statuses := [child.poll() for child in children]) and time.monotonic() < deadline:
            if any(statuses):
                deadline = min(deadline, time.monotonic() + GRACE_SECONDS)
                why_killed = "stopped because another rank failed"
            time.sleep(0.05)

        outcomes = []
        for child, status, log in zip(children, statuses, logs):
            child.kill()
            child.wait()
            log.seek(0)
            problem = why_killed if status is None else describe_exit(status)
            outcomes.append(Outcome(log.read().decode(errors="replace"), problem))
        return outcomes


def transcript(outcomes: list[Outcome]) -> str:
    return "".join(f"--- rank {rank}\n{outcome.output}" for rank, outcome in enumerate(outcomes))


def describe_exit(status: int) -> str:
    if status < 0:
        return f"killed by a signal: {signal.strsignal(-status)}"
    return f"exit status {status}" if status else ""
