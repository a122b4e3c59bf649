"""The node check: times some matrix products and a 64 MiB all-reduce."""

import os
import time

import torch
import torch.distributed as dist

from . import report


def main() -> None:
    on_gpu = torch.cuda.is_available()
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if on_gpu else torch.device("cpu")
    if on_gpu:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if on_gpu else "gloo")
    side = 8192 if on_gpu else 512
    ones = torch.ones(side, side, device=device)
    shared = torch.ones(1 << 24, device=device)
    dist.barrier()

    start = time.perf_counter()
    for _ in range(10):
        if not bool((ones @ ones == side).all()):
            raise ArithmeticError("a matrix product came out wrong")
    dist.all_reduce(shared)
    if not bool((shared == dist.get_world_size()).all()):
        raise ArithmeticError("an all-reduce came out wrong")
    report(seconds=time.perf_counter() - start)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
