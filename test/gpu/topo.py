"""The topo part: NCCL loads a file from weft topo generate, and its dump must show the invented switch."""

from __future__ import annotations

import shutil
import subprocess
import time
from argparse import Namespace
from pathlib import Path
from xml.etree import ElementTree

import compat
import toolkit
from processes import transcript
from results import Results

SWITCH = "ffff:ff:01.0"
INTERFACE = "lo"


def output_of(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise toolkit.SetupError(f"{' '.join(map(str, command))} failed: {done.stdout}{done.stderr}")
    return done.stdout


def problem_of(dump: str, with_file: bool) -> str:
    """Returns why NCCL's dump is not that of a run with, or without, the file."""
    switch = ElementTree.fromstring(dump).find(f"cpu/pci[@busid='{SWITCH}']")
    if not with_file:
        return "" if switch is None else f"the dump has {SWITCH} even without the file"
    if switch is None:
        return f"the dump has no switch {SWITCH}"
    if (switch.get("link_speed"), switch.get("link_width")) != ("32.0 GT/s PCIe", "16"):
        return f"the switch has another link than the file's: {switch.attrib}"
    # The file has neither rank nor dev, so these are the devices that NCCL uses.
    if switch.find("pci/gpu[@rank='0']") is None:
        return "the GPU is not under the switch"
    if switch.find(f"pci/nic/net[@name='{INTERFACE}'][@dev]") is None:
        return f"weft's device {INTERFACE} is not under the switch"
    return ""


def generate(weft: Path, file: Path, results: Results) -> None:
    started = time.monotonic()
    if not weft.is_file():
        raise toolkit.SetupError(f"{weft} does not exist; run 'make build', or name the command with --weft")
    weft = weft.absolute()
    gpu = toolkit.gpu_address()
    results.log("topo, the machine", output_of(weft, "topo", "show", "--no-file"), time.monotonic() - started)
    file.write_text(output_of(weft, "topo", "generate", "--pair", f"{gpu}={INTERFACE}", "--link", "32x16"))
    checked = output_of(weft, "topo", "check", file) + output_of(weft, "topo", "show", "--file", file)
    results.log("topo, the file", file.read_text() + checked, time.monotonic() - started)


def run(args: Namespace, base: dict[str, str], scratch: Path, results: Results) -> None:
    file = scratch / "topo.xml"
    generate(args.weft, file, results)
    shutil.copy(file, results.folder)
    program, base = compat.prepare(args, base, scratch, results)
    release = results.machine["NCCL"]

    def check_for(name: str, **settings: str) -> compat.Check:
        dump = {"NCCL_TOPO_DUMP_FILE": str(scratch / f"dump-{name}.xml"), "NCCL_DEBUG_SUBSYS": "INIT,NET,ENV,GRAPH"}
        return compat.Check(name, ["sum"], {**dump, **settings})

    checks = [check_for("with-file", NCCL_TOPO_FILE=str(file)), check_for("without-file")]
    jobs = {
        f"topo, {check.name}": compat.launches_of(check, program, args.plugin, base, scratch / check.name)
        for check in checks
    }
    failures = len(results.failures)
    for (name, outcomes), check in zip(compat.side_by_side(jobs, args, results), checks):
        dump = Path(check.settings["NCCL_TOPO_DUMP_FILE"])
        problems = [compat.problem_of(check, outcome) for outcome in outcomes]
        if dump.is_file():
            shutil.copy(dump, results.folder)
            problems.append(problem_of(dump.read_text(errors="replace"), "NCCL_TOPO_FILE" in check.settings))
        else:
            problems.append("NCCL wrote no dump")
        if any(problems):
            results.fail(name, "; ".join(dict.fromkeys(filter(None, problems))), transcript(outcomes))
    if len(results.failures) == failures:
        results.passed.append(
            f"NCCL {release} loads a file from weft topo generate: its dump has the GPU and weft's device under "
            f"the invented switch {SWITCH}, which it lacks without the file. Exact sums, via NET/weft."
        )
