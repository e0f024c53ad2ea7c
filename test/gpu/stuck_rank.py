"""One PyTorch process of the stuck part. It carries out what stuck.py sends it, and answers each order when it is done."""

from __future__ import annotations

import contextlib
import ctypes
import os
import random
import signal
import socket
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path

import torch
import torch.distributed as dist

from stuck import CULPRIT, RANKS, STALL_SECONDS, Fault

COUNT = 1 << 16
Call = Callable[[], object]


def finish() -> None:
    """Waits for the GPU without spinning, as many ranks share the cores."""
    while not torch.cuda.current_stream().query():
        time.sleep(0.002)


@contextlib.contextmanager
def gpu_held_back() -> Iterator[None]:
    """What is launched within does not begin until the end."""
    flag = torch.zeros(1, dtype=torch.int32).pin_memory()
    stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
    if error := ctypes.CDLL("libcuda.so.1").cuStreamWaitValue32_v2(stream, ctypes.c_uint64(flag.data_ptr()), 1, 0):
        raise RuntimeError(f"cuStreamWaitValue32 failed with {error}")
    yield
    flag[0] = 1
    finish()


def data_sockets() -> dict[int, socket.socket]:
    """Copies of this process's TCP connections, but for weft's control channel, which alone asks for keep-alives."""
    found = {}
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            if int(name) in map(socket.socket.fileno, found.values()) or not os.readlink(f"/proc/self/fd/{name}").startswith("socket:"):
                continue
            copy = socket.socket(fileno=os.dup(int(name)))
            if copy.family == socket.AF_INET and copy.getpeername() and not copy.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE):
                found[int(name)] = copy
    return found


def cut_link() -> list[socket.socket]:
    """Puts a connection that leads nowhere in the place of each socket. No end may close while the cut lasts."""
    ends = []
    with socket.create_server(("127.0.0.1", 0)) as server:
        for number, real in data_sockets().items():
            with socket.create_connection(server.getsockname()) as stand_in:
                stand_in.setblocking(False)
                os.dup2(stand_in.fileno(), number)
            ends += [real, server.accept()[0]]
    return ends


class Rank:
    def __init__(self, rank: int, driver: Connection, rendezvous: Path) -> None:
        self.rank, self.driver, self.is_culprit = rank, driver, rank == CULPRIT
        device = torch.device("cuda", 0)
        torch.cuda.set_device(device)
        torch.cuda.set_stream(torch.cuda.Stream())
        dist.init_process_group("nccl", init_method=f"file://{rendezvous}", rank=rank, world_size=RANKS, device_id=device)
        self.data = torch.zeros(16 * COUNT, device=device)
        self.groups: dict[tuple[int, ...], dist.ProcessGroup] = {}
        self.graphs: list[torch.cuda.CUDAGraph] = []
        self.calls: list[Call] = []
        self.cut_ends: list[socket.socket] = []

    def group(self, *ranks: int) -> dist.ProcessGroup:
        if ranks not in self.groups:
            self.groups[ranks] = dist.new_group(list(ranks))
        return self.groups[ranks]

    def all_reduce(self, count: int = COUNT, dtype: torch.dtype = torch.float32, group: dist.ProcessGroup | None = None) -> Call:
        return lambda: dist.all_reduce(self.data.view(dtype)[:count], group=group)

    def all_gather(self) -> Call:
        return lambda: dist.all_gather_into_tensor(self.data[COUNT:2 * COUNT], self.data[:COUNT // RANKS])

    def send(self, sender: int, receiver: int) -> list[Call]:
        return {sender: [lambda: dist.send(self.data, receiver)], receiver: [lambda: dist.recv(self.data, sender)]}.get(self.rank, [])

    def plan(self, fault: Fault, faulty: bool) -> list[Call]:
        """This rank's calls. Without the fault they make the same connections."""
        differs = faulty and self.is_culprit
        match fault:
            case Fault.OPERATION:
                return [self.all_gather()] if differs else [self.all_reduce()] if faulty else [self.all_gather(), self.all_reduce()]
            case Fault.COUNT:
                return [self.all_reduce(4 * COUNT if differs else COUNT)]
            case Fault.TYPE:
                return [self.all_reduce(dtype=torch.float64 if differs else torch.float32)]
            case Fault.ORDER:
                calls = [self.all_reduce(), self.all_reduce(group=self.group(*range(RANKS)))]
                return calls[::-1] if differs else calls
            case Fault.ACROSS:
                # Ranks 0 and 3 share no call with the culprit. They wait for rank 1, which waits for the culprit.
                groups = {ranks: self.group(*ranks) for ranks in [(1, CULPRIT), (0, 1, 3)]}
                return [self.all_reduce(group=group) for ranks, group in groups.items() if self.rank in ranks]
            case Fault.SEND:
                return self.send(1, CULPRIT)
            case Fault.LINK:
                return [self.all_reduce(64)]
        return [self.all_reduce()]

    def captured(self, call: Call) -> Call:
        self.graphs.append(graph := torch.cuda.CUDAGraph())
        graph.capture_begin(capture_error_mode="thread_local")
        call()
        graph.capture_end()
        return graph.replay

    def run(self, calls: list[Call], one_by_one: bool = False) -> None:
        for call in calls:
            call()
            if one_by_one:
                finish()

    def prepare(self, fault: Fault, in_graph: bool) -> None:
        if fault != Fault.FIRST_CALL:
            self.run(self.plan(fault, faulty=False), one_by_one=True)
        self.calls = [self.captured(call) if in_graph else call for call in self.plan(fault, faulty=True)]

    def inject(self, fault: Fault) -> None:
        """The culprit goes on at the driver's word."""
        if not self.is_culprit:
            self.run(self.calls, one_by_one=fault == Fault.ACROSS)
        elif fault == Fault.GPU:
            with gpu_held_back():
                self.run(self.calls)
                self.driver.recv()
        else:
            if fault in (Fault.STOPPED, Fault.DIED):
                signal.raise_signal(signal.SIGSTOP if fault == Fault.STOPPED else signal.SIGKILL)
            if fault == Fault.LINK:
                self.cut_ends = cut_link()
            if fault.ends:
                self.driver.recv()
            self.run(self.calls)
        finish()

    def work_unevenly(self) -> None:
        """Ranks come late by turns, and differ in every way that NCCL allows. Then all rest for longer than the timeout."""
        pair, size = self.group(0, 1), COUNT // RANKS
        shares = [(self.rank + peer) % 3 * 64 for peer in range(RANKS)]
        own_type = self.data.view(torch.float16 if self.is_culprit else torch.float32)
        calls = [
            self.all_reduce(), self.all_gather(), *self.send(0, 3), *self.send(3, 1),
            lambda: dist.all_to_all_single(self.data[COUNT:COUNT + sum(shares)], self.data[:sum(shares)], shares, shares),
            lambda: dist.broadcast(own_type[:4 * size // own_type.element_size()], 1),
            *([self.all_reduce(group=pair)] if self.rank < 2 else []),
        ]
        self.run(calls, one_by_one=True)
        calls.append(self.captured(self.all_reduce()) if self.rank % 2 else self.all_reduce())
        chance = random.Random(self.rank)
        for _ in range(2):
            time.sleep(chance.uniform(0, STALL_SECONDS / 3))
            self.run(calls)
            finish()
        time.sleep(STALL_SECONDS + 2)

    def train(self, steps: int, seconds: float, slowness: float) -> None:
        """The work is a sleep, as processes that compute would take turns on the one GPU."""
        chance = random.Random(self.rank)
        for _ in range(steps):
            time.sleep(seconds * chance.uniform(0.98, 1.02) * (slowness if self.is_culprit else 1))
            self.all_reduce()()
            torch.cuda.synchronize()

    def close(self) -> None:
        self.calls.clear()
        for graph in self.graphs:
            graph.reset()
        dist.destroy_process_group()


def main(rank: int, driver: Connection, environment: dict[str, str], folder: Path) -> None:
    os.environ.update(environment)
    with (folder / f"{rank}.log").open("a") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    own = Rank(rank, driver, folder / "rendezvous")
    while True:
        driver.send("done")
        order, *arguments = driver.recv()
        getattr(own, order)(*arguments)
