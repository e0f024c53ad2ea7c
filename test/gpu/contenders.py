"""The transports that are timed against each other, and the environment each runs in."""

from __future__ import annotations

import os
import re
import sys
from argparse import ArgumentTypeError
from dataclasses import dataclass

DEFAULT_SOCKET = "socket"
LIMIT = "limit"

BUILT_IN = {
    "weft": {},
    DEFAULT_SOCKET: {"NCCL_NET": "Socket"},
    "socket-1x1": {"NCCL_NET": "Socket", "NCCL_SOCKET_NTHREADS": "1", "NCCL_NSOCKS_PERTHREAD": "1"},
    "socket-1x2-4ch": {
        "NCCL_NET": "Socket",
        "NCCL_SOCKET_NTHREADS": "1",
        "NCCL_NSOCKS_PERTHREAD": "2",
        "NCCL_MIN_NCHANNELS": "4",
    },
    "socket-2x2": {"NCCL_NET": "Socket", "NCCL_SOCKET_NTHREADS": "2", "NCCL_NSOCKS_PERTHREAD": "2"},
    LIMIT: {"NCCL_NET": LIMIT},
}

HARMLESS_INHERITED = {"NCCL_DEBUG", "NCCL_DEBUG_SUBSYS", "NCCL_HOME", "NCCL_VERSION"}


@dataclass(frozen=True)
class Contender:
    label: str
    settings: dict[str, str]

    @property
    def is_socket(self) -> bool:
        return self.settings.get("NCCL_NET", "").lower() == "socket"

    @property
    def is_ib(self) -> bool:
        return self.settings.get("NCCL_NET", "").lower() == "ib"

    @property
    def is_limit(self) -> bool:
        return self.settings.get("NCCL_NET", "").lower() == LIMIT

    @property
    def is_weft(self) -> bool:
        return not (self.is_socket or self.is_ib or self.is_limit)


def parse_settings(text: str) -> dict[str, str]:
    """Parses A=1,B=2. A value may hold commas, as in NCCL_PROTO=LL,Simple."""
    settings = {}
    for setting in re.split(r",\s*(?=\w+=)", text.strip()):
        match = re.fullmatch(r"(\w+)=(.*)", setting)
        if not match:
            raise ArgumentTypeError(f"'{setting}' is not VAR=VALUE")
        settings[match[1]] = match[2]
    return settings


def parse_contender(text: str) -> Contender:
    match = re.fullmatch(r"([\w.+-]+):(.*)", text)
    if not match:
        raise ArgumentTypeError(f"'{text}' is not LABEL:VAR=VALUE,VAR=VALUE")
    return Contender(match[1], parse_settings(match[2]) if match[2] else {})


def parse_built_in(text: str) -> list[Contender]:
    labels = text.replace(",", " ").split()
    for label in labels:
        if label not in BUILT_IN:
            raise ArgumentTypeError(f"no built-in contender is called '{label}'; there are {', '.join(BUILT_IN)}")
    return [Contender(label, BUILT_IN[label]) for label in labels]


def base_environment(shared: dict[str, str]) -> dict[str, str]:
    """Returns what every run starts from: no stray tuning, loopback, and weft or failure."""
    stray = sorted(name for name in os.environ if name.startswith("NCCL_") and name not in HARMLESS_INHERITED)
    if stray:
        print(f"ignoring inherited {', '.join(stray)}; pass settings with --env", file=sys.stderr)
    return {
        "NCCL_DEBUG": "WARN",
        **{name: value for name, value in os.environ.items() if name not in stray},
        "NCCL_NET": "weft",
        "NCCL_SOCKET_IFNAME": "lo",
        "NCCL_RAS_ENABLE": "0",
        **shared,
    }
