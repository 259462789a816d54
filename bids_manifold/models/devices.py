"""This module handles what differs between a CPU and a GPU."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, pairwise

import torch
import torch.utils.deterministic
from threadpoolctl import threadpool_limits

from bids_manifold.errors import UsageError

# Metal reports a lack of memory as a plain RuntimeError. The second message is for one tensor that is too large.
_METAL_MEMORY_MESSAGES = ("MPS backend out of memory", "Invalid buffer size")


def initialise_cuda(device: torch.device) -> None:
    """Make `device` the current card, check that it computes, and make its results repeatable.

    PyTorch calls a card available even if it has no kernels for it, so only running one tells.

    For repeatable results, cuBLAS and cuDNN's recurrent layers need a workspace setting before their first use.
    Deterministic mode avoids kernels that add in whatever order their threads finish, which would change a ModelID.
    That mode would also fill every new tensor, which only takes time. TensorFloat-32 is turned off because it keeps
    three digits, so latents would depend on the node that a job landed on.
    """
    if (device.index or 0) >= torch.cuda.device_count():
        raise UsageError(
            f"PyTorch {torch.__version__} finds {torch.cuda.device_count()} CUDA devices. "
            "Use --device cpu, or give the job a GPU and a CUDA build of PyTorch."
        )
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    try:
        torch.cuda.set_device(device.index or 0)
        torch.ones(8, device=device).sum().item()
    except Exception as error:  # CUDA's failures to start share no narrower class.
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise UsageError(
            f"PyTorch {torch.__version__} cannot compute on this card ({cause}). If it is older than Turing, as a V100 "
            "or P100 is, install PyTorch's CUDA 12.6 build, or build the image with TORCH=cuda12. Otherwise choose "
            "a card that is free, or --device cpu."
        ) from error
    torch.use_deterministic_algorithms(True, warn_only=True)
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    torch.backends.cudnn.deterministic = True
    torch.backends.cudnn.allow_tf32 = False


def on_each_core(work: Callable[[Iterator[int]], None], numbers: range) -> None:
    """Call `work` once in each of torch's threads. They share one iterator, so they never wait for each other."""
    threads, shared = torch.get_num_threads(), iter(numbers)
    try:
        with (
            threadpool_limits(1, "blas"),
            ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,)) as pool,
        ):
            try:
                for future in [pool.submit(work, shared) for _ in range(min(threads, len(numbers)))]:
                    future.result()
            finally:
                deque(shared, 0)  # After an interrupt, this leaves the other threads nothing to do.
    finally:
        torch.set_num_threads(threads)


def _lacks_memory(error: RuntimeError) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or any(text in str(error) for text in _METAL_MEMORY_MESSAGES)


def largest_batch(wanted: int, attempt: Callable[[int], object]) -> int:
    """Halve the size until `attempt` fits in the device's memory."""
    while True:
        try:
            attempt(wanted)
            return wanted
        except RuntimeError as error:
            if wanted == 1 or not _lacks_memory(error):
                raise
        wanted //= 2
        torch.cuda.empty_cache()


def read_ahead[Item, Result](
    items: Iterable[Item], read: Callable[[Item], Result], device: torch.device, on_cpu: bool = False
) -> Iterator[tuple[Item, Callable[[], Result]]]:
    """Yield each item, with a function that returns what was read for it or raises its error.

    On CUDA the next item is read while this one is computed, and on a CPU only if `on_cpu` is set. Metal aborts the
    process when two threads use it.
    """
    if device.type != "cuda" and not (on_cpu and device.type == "cpu"):
        yield from ((item, partial(read, item)) for item in items)
        return
    with ThreadPoolExecutor(1) as reader:
        reads = ((item, reader.submit(read, item).result) for item in items)
        yield from (current for current, _ in pairwise(chain(reads, [None])) if current)
