"""The presets part: on a made-up AWS or Slingshot host, NCCL must read what weft sets as if the user had set it.

The host has no libfabric, so TCP stands in for its fabric, and weft tunes NCCL as it does on the host's peers.
"""

from __future__ import annotations

import os
import re
import shutil
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path

import compat
from processes import Launch, transcript
from results import Results

READ = re.compile(r"(NCCL_\w+) set by environment to (\S+?)\.?$", re.MULTILINE)
# What would tell weft the kind of host that it is really on.
OWN_FABRICS = shutil.ignore_patterns("dmi", "infiniband*", "cxi*", "efa")


@dataclass(frozen=True)
class Host:
    name: str
    files: dict[str, str]  # under /sys
    presets: dict[str, str]
    shows: list[str]  # what the presets change in NCCL's log


HOSTS = [
    Host(
        "p5en",
        {"class/dmi/id/sys_vendor": "Amazon EC2", "class/dmi/id/product_name": "p5en.48xlarge", "bus/pci/drivers/efa/0000:ff:00.0": ""},
        {
            "NCCL_BUFFSIZE": "8388608", "NCCL_P2P_NET_CHUNKSIZE": "524288", "NCCL_NVLSTREE_MAX_CHUNKSIZE": "524288",
            "NCCL_NVLS_CHUNKSIZE": "524288", "NCCL_NETDEVS_POLICY": "max:1",
        },
        ["NCCL_BUFFSIZE set by environment to 8388608", "P2P Chunksize set to 524288"],
    ),
    Host(
        "Slingshot", {"class/cxi/cxi0": ""}, {"NCCL_NET_GDR_LEVEL": "PHB", "NCCL_CROSS_NIC": "1"},
        ["NCCL_CROSS_NIC set by environment to 1"],
    ),
]


def with_sysfs(files: dict[str, str], folder: Path) -> list[str]:
    """Returns the start of a command that sees more files in /sys/class and /sys/bus/pci. CUDA needs the real devices."""
    for part in ("class", "bus/pci"):
        # Only the folders and links, which lead back to /sys/devices.
        shutil.copytree(Path("/sys", part), folder / part, symlinks=True, copy_function=lambda *_: None, ignore=OWN_FABRICS)
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text + "\n")
    script = 'mount --bind "$0/class" /sys/class && mount --bind "$0/bus/pci" /sys/bus/pci && exec "$@"'
    return ["unshare", "--mount", *["--map-root-user"] * (os.geteuid() != 0), "sh", "-c", script, str(folder)]


def read_by_nccl(host: Host, output: str) -> dict[str, str]:
    return {name: value for name, value in READ.findall(output) if name in host.presets}


def problem_of(host: Host, by_weft: str, by_user: str) -> str:
    """Compares a rank's log with that of a rank whose user has set the variables. Not every job reads them all."""
    if unset := [name for name, value in host.presets.items() if f"NET/weft set {name}={value}: " not in by_weft]:
        return f"weft's log does not show that it set {', '.join(unset)}"
    ours, theirs = read_by_nccl(host, by_weft), read_by_nccl(host, by_user)
    return "" if ours == theirs else f"NCCL read {ours} from weft, and {theirs} from the user"


def run(args: Namespace, base: dict[str, str], scratch: Path, results: Results) -> None:
    program, base = compat.prepare(args, base, scratch, results)
    (scratch / "libfabric.so.1").write_text("not a library")
    base["LD_LIBRARY_PATH"] = os.pathsep.join([str(scratch), base["LD_LIBRARY_PATH"]])
    for host in HOSTS:
        wrapper = with_sysfs(host.files, scratch / host.name)
        checks = [
            compat.Check(f"presets, {host.name}, set by {who}", ["swap"], settings, host.shows)
            for who, settings in (("weft", {}), ("the user", host.presets))
        ]
        jobs = {
            check.name: [
                Launch([*wrapper, *launch.command], launch.environment)
                for launch in compat.launches_of(check, program, args.plugin, base, scratch / check.name)
            ]
            for check in checks
        }
        by_weft, by_user = (outcomes for _, outcomes in compat.side_by_side(jobs, args, results))
        problems = [compat.problem_of(checks[0], outcome) for outcome in by_weft + by_user]
        problems += [problem_of(host, ours.output, theirs.output) for ours, theirs in zip(by_weft, by_user)]
        if any(problems):
            results.fail(f"presets, {host.name}", next(filter(None, problems)), transcript(by_weft))
        else:
            read = ", ".join(read_by_nccl(host, by_weft[0].output))
            results.passed.append(f"NCCL {results.machine['NCCL']} on a made-up {host.name} host reads {read} from weft as from a user: exact sums.")
