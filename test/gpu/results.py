"""Gathers what the parts found. Saved after every run, so that a kill loses only the last."""

from __future__ import annotations

import json
import sys
from dataclasses import asdict
from pathlib import Path

import chart
import tables
from contenders import Contender

QUOTED_LINES = 8


class Results:
    def __init__(self, folder: Path, machine: dict[str, str], shared_settings: dict[str, str]) -> None:
        self.folder = folder
        self.machine = machine
        self.shared_settings = shared_settings
        self.contenders: list[Contender] = []
        # More groups of contenders, by title. They get tables of their own, and no chart.
        self.comparisons: dict[str, list[Contender]] = {}
        self.samples: list[tables.Sample] = []
        self.passed: list[str] = []
        self.failures: list[str] = []
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "runs.log").write_text("")
        (folder / "chart.svg").unlink(missing_ok=True)

    def log(self, name: str, output: str, seconds: float) -> None:
        print(f"{name}: {seconds:.1f} s", file=sys.stderr)
        with (self.folder / "runs.log").open("a") as log:
            log.write(f"=== {name}\n{output}\n")
        self.save()

    def fail(self, name: str, problem: str, output: str = "") -> None:
        self.failures.append(f"{name}: {problem}")
        print(f"FAILED {name}: {problem}", file=sys.stderr)
        relevant = [line for line in output.splitlines() if line.strip() and " NCCL INFO " not in line]
        for line in relevant[-QUOTED_LINES:]:
            print(f"    {line[:300]}", file=sys.stderr)
        self.save()

    def save(self) -> str:
        """Writes results.json, chart.svg and report.md, and returns the report."""
        raw = {
            "machine": self.machine,
            "shared_settings": self.shared_settings,
            "contenders": {contender.label: contender.settings for contender in self.contenders},
            "samples": [asdict(sample) for sample in self.samples],
            "passed": self.passed,
            "failures": self.failures,
        }
        (self.folder / "results.json").write_text(json.dumps(raw, indent=1) + "\n")
        if drawing := chart.draw(self.contenders, self.samples):
            (self.folder / "chart.svg").write_text(drawing, encoding="utf-8")
        report = self.report()
        (self.folder / "report.md").write_text(report + "\n")
        return report

    def report(self) -> str:
        facts = [f"{name}: {value}" for name, value in self.machine.items()]
        settings = {"every run": self.shared_settings, **{c.label: c.settings for c in self.contenders}}
        for label, chosen in settings.items():
            if chosen:
                facts.append(f"{label}: `{' '.join(f'{name}={value}' for name, value in chosen.items())}`")
        sections = [bullets(facts)]
        for title, contenders in {"Two-rank all-reduce": self.contenders, **self.comparisons}.items():
            if samples := [s for s in self.samples if any(s.contender == c.label for c in contenders)]:
                sections.append(f"{title}: median (range) of {max(sample.round for sample in samples)} interleaved round(s).")
                sections += tables.render(contenders, samples)
        sections += [bullets(self.passed), bullets([f"**FAILED** {failure}" for failure in self.failures])]
        if self.failures:
            sections.append(f"The output of every run is in {self.folder / 'runs.log'}.")
        return "\n\n".join(filter(None, sections))


def bullets(lines: list[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)
