"""One PyTorch process of the torch part. Usage: torch_rank.py RANK RANKS RENDEZVOUS_FILE

Inputs are made, and results compared, on the CPU: the processes take turns on the GPU,
so every kernel there costs milliseconds.
"""

import sys
import time
from dataclasses import dataclass

import torch
import torch.distributed as dist

DEVICE = torch.device("cuda", 0)

# From one byte to 6 MiB a rank, with lengths that fit no word, line or slot.
SHAPES = [
    (torch.uint8, 1),
    (torch.int32, 2),
    (torch.uint8, 4099),
    (torch.int32, 16384),
    (torch.uint8, 300007),
    (torch.int32, 262144),
    (torch.int32, 1572869),
]


@dataclass(frozen=True)
class Case:
    rank: int
    ranks: int
    dtype: torch.dtype
    count: int
    salt: int

    def block(self, source: int, target: int = 0) -> torch.Tensor:
        """What source holds for target. Differs by case too, so that stale data cannot pass."""
        offset = 7919 * source + 104729 * target + 613 * self.salt
        return ((torch.arange(self.count) * (31 + 2 * source) + offset) % 1000003).to(self.dtype)

    def block_for_each(self) -> torch.Tensor:
        return torch.cat([self.block(self.rank, target) for target in range(self.ranks)]).to(DEVICE)

    def blocks_from_all(self, target: int = 0) -> torch.Tensor:
        return torch.stack([self.block(source, target) for source in range(self.ranks)])


def spoiled(want: torch.Tensor) -> torch.Tensor:
    """An output buffer in which every element starts out wrong."""
    return (~want).to(DEVICE)


def all_reduce(case: Case) -> tuple[torch.Tensor, torch.Tensor]:
    got = case.block(case.rank).to(DEVICE)
    dist.all_reduce(got)
    return got, case.blocks_from_all().sum(0).to(case.dtype)


def all_gather(case: Case) -> tuple[torch.Tensor, torch.Tensor]:
    want = case.blocks_from_all().flatten()
    got = spoiled(want)
    dist.all_gather_into_tensor(got, case.block(case.rank).to(DEVICE))
    return got, want


def reduce_scatter(case: Case) -> tuple[torch.Tensor, torch.Tensor]:
    want = case.blocks_from_all(case.rank).sum(0).to(case.dtype)
    got = spoiled(want)
    dist.reduce_scatter_tensor(got, case.block_for_each())
    return got, want


def broadcast(case: Case) -> tuple[torch.Tensor, torch.Tensor]:
    root = case.count % case.ranks
    want = case.block(root)
    got = case.block(root).to(DEVICE) if case.rank == root else spoiled(want)
    dist.broadcast(got, root)
    return got, want


def all_to_all(case: Case) -> tuple[torch.Tensor, torch.Tensor]:
    want = case.blocks_from_all(case.rank).flatten()
    got = spoiled(want)
    dist.all_to_all_single(got, case.block_for_each())
    return got, want


def send_recv(case: Case) -> tuple[torch.Tensor, torch.Tensor]:
    following, previous = (case.rank + 1) % case.ranks, (case.rank - 1) % case.ranks
    want = case.block(previous)
    got = spoiled(want)
    mine = case.block(case.rank).to(DEVICE)
    for work in dist.batch_isend_irecv([dist.P2POp(dist.isend, mine, following), dist.P2POp(dist.irecv, got, previous)]):
        work.wait()
    return got, want


def main() -> None:
    rank, ranks, rendezvous = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
    torch.cuda.set_device(DEVICE)
    dist.init_process_group("nccl", init_method=f"file://{rendezvous}", rank=rank, world_size=ranks)
    checked = 0
    for collective in (all_reduce, all_gather, reduce_scatter, broadcast, all_to_all, send_recv):
        started = time.monotonic()
        for dtype, count in SHAPES:
            got, want = collective(Case(rank, ranks, dtype, count, salt=checked))
            got = got.cpu()
            if not torch.equal(got, want):
                wrong = (got != want).nonzero().flatten()
                first = int(wrong[0])
                sys.exit(
                    f"WRONG DATA: {collective.__name__} of {count} x {dtype}: {len(wrong)} elements differ; "
                    f"element {first} is {int(got[first])}, not {int(want[first])}"
                )
            checked += 1
        print(f"{collective.__name__} is exact ({time.monotonic() - started:.1f} s)")
    dist.destroy_process_group()
    print(f"all {checked} results are exact")


if __name__ == "__main__":
    main()
