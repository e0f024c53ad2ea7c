"""Finds CUDA and NCCL, builds programs against them, and describes the machine."""

from __future__ import annotations

import os
import platform
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path


class SetupError(Exception):
    """Something that a part needs is missing; the message says how to supply it."""


@dataclass(frozen=True)
class Installation:
    header: Path
    library: Path


def find(what: str, option: str, roots: list[Path], header: str, library: str) -> Installation:
    for root in roots:
        headers = [path for folder in ("include", "targets/*/include") for path in root.glob(f"{folder}/{header}")]
        libraries = [
            path
            for folder in ("lib64", "lib", "lib/*-linux-gnu", "targets/*/lib")
            for path in sorted(root.glob(f"{folder}/{library}"))
        ]
        if headers and libraries:
            return Installation(headers[0].absolute(), libraries[0].absolute())
    looked = ", ".join(map(str, roots))
    raise SetupError(f"found no {what} ({header} and {library}) under {looked}; name its folder with {option}")


def from_environment(*names: str) -> list[Path]:
    return [Path(os.environ[name]) for name in names if os.environ.get(name)]


def find_cuda(chosen: Path | None) -> Installation:
    usual = from_environment("CUDA_HOME", "CUDA_PATH")
    if nvcc := shutil.which("nvcc"):
        usual.append(Path(nvcc).resolve().parents[1])
    usual += [Path("/usr/local/cuda"), Path("/usr")]
    return find("CUDA toolkit", "--cuda", [chosen] if chosen else usual, "cuda_runtime.h", "libcudart.so*")


def find_nccl(chosen: Path | None) -> Installation:
    from_pip = [path for folder in sys.path if (path := Path(folder, "nvidia", "nccl")).is_dir()]
    usual = [*from_environment("NCCL_HOME"), *from_pip, Path(sys.prefix), Path("/usr/local"), Path("/usr")]
    return find("NCCL", "--nccl", [chosen] if chosen else usual, "nccl.h", "libnccl.so.2")


def nccl_version(nccl: Installation) -> str:
    return ".".join(re.findall(r"#define NCCL_(?:MAJOR|MINOR|PATCH) (\d+)", nccl.header.read_text()))


def numbers_of(release: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", release)))


def build(name: str, cuda: Installation, nccl: Installation, folder: Path, *link: str) -> Path:
    program, source = folder / name, Path(__file__).with_name(f"{name}.cc")
    return compile_to(program, source, [
        os.environ.get("CXX", "g++"), "-O2", "-std=c++20", str(source), "-o", str(program),
        f"-I{nccl.header.parent}", f"-I{cuda.header.parent}",
        *link, str(cuda.library), f"-Wl,-rpath,{cuda.library.parent}", "-ldl", "-pthread",
    ])


def build_plugin(name: str, folder: Path) -> Path:
    library, source = folder / f"{name}.so", Path(__file__).with_name(f"{name}.c")
    return compile_to(library, source, [os.environ.get("CC", "gcc"), "-O2", "-shared", "-fPIC", str(source), "-o", str(library)])


def build_softhost(folder: Path) -> Path:
    program, source = folder / "softhost", Path(__file__).with_name("softhost")
    if not shutil.which(go := os.environ.get("GO", "go")):
        raise SetupError("found no Go. Elsewhere, run 'go build ./test/gpu/softhost' and './softhost -build'; "
                         "bring softhost and libibverbs.so here, and name the first with --softhost")
    compile_to(program, source, [go, "build", "-C", str(source), "-o", str(program)])
    return compile_to(program, source, ["env", "-C", str(source), str(program), "-build"])


def compile_to(product: Path, source: Path, command: list[str]) -> Path:
    built = subprocess.run(command, capture_output=True, text=True, check=False)
    if built.returncode != 0:
        raise SetupError(f"could not build {source.name}:\n{' '.join(command)}\n{built.stderr[-2000:]}")
    return product


def query_gpu(fields: str) -> str:
    """Returns what nvidia-smi says of the first GPU, or an empty string."""
    query = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
    try:
        return subprocess.run(query, capture_output=True, text=True, timeout=20, check=True).stdout.partition("\n")[0]
    except (OSError, subprocess.SubprocessError):
        return ""


def describe_gpu() -> str:
    return query_gpu("name,driver_version").replace(", ", ", driver ") or "unknown"


def gpu_address() -> str:
    """Returns the first GPU's PCI address, as sysfs writes it."""
    if not (address := query_gpu("pci.bus_id")):
        raise SetupError("nvidia-smi shows no GPU")
    return address.lower()[-len("0000:00:00.0"):]


def describe_machine() -> dict[str, str]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "GPU": describe_gpu(),
        "CPU": f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} usable cores",
        "kernel": platform.release(),
    }
