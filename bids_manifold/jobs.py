"""This module finds the cores that a job may use, and the job's place among torchrun's processes."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# Each of these loads a separate copy of BLAS or OpenMP. numpy's is loaded already, by joblib.
_THREADED_LIBRARIES = ("scipy.linalg", "sklearn", "torch")
_nprocs: int | None = None
# Each of these returns this process's share of the cores, or None once it need no longer share them.
_shares: list[Callable[[], int | None]] = []


def available_cores() -> int:
    """Return the fewest cores that the affinity mask, a container's quota, SLURM and `--nprocs` allow.

    Without `--nprocs`, the user's OMP_NUM_THREADS takes its place. While another process of this job works beside
    this one, only this one's share is available.
    """
    from joblib import cpu_count

    allowances = os.environ.get("SLURM_CPUS_PER_TASK", ""), str(_nprocs or os.environ.get("OMP_NUM_THREADS"))
    limits = [int(text) for text in allowances if text.isdigit()] + [share() for share in _shares]
    return min([cpu_count(), *filter(None, limits)])


def is_sharing_cores() -> bool:
    return any(share() for share in _shares)


@contextmanager
def share_of_cores(cores: int, is_alone: Callable[[], bool]) -> Iterator[None]:
    """Within this block, keep `available_cores` to `cores` until `is_alone` says that the others have finished."""
    _shares.append(lambda: None if is_alone() else cores)
    try:
        yield
    finally:
        _shares.pop()


class ThreadLimit(ExitStack):
    """This context keeps the numerical libraries to `threads` threads, and restores them when it ends.

    A library can be limited only once it is loaded, and loading them all would cost every command seconds. So the
    context is also a finder in `sys.meta_path`, which limits a library as soon as it has been imported.
    """

    def __init__(self, threads: int) -> None:
        super().__init__()
        self._threads = threads
        self._limit()
        sys.meta_path.insert(0, self)
        self.callback(sys.meta_path.remove, self)

    def _limit(self) -> None:
        from joblib import cpu_count
        from threadpoolctl import threadpool_limits

        if torch := sys.modules.get("torch"):
            self.callback(torch.set_num_threads, torch.get_num_threads())
        self.enter_context(threadpool_limits(self._threads))
        if torch:
            # Like torch's default, this leaves hyperthreads unused.
            torch.set_num_threads(min(self._threads, cpu_count(only_physical_cores=True)))

    def find_spec(self, name: str, *arguments: Any) -> ModuleSpec | None:
        if name not in _THREADED_LIBRARIES:
            return None
        later_finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec: Any = next(filter(None, (finder.find_spec(name, *arguments) for finder in later_finders)))
        execute = spec.loader.exec_module

        def execute_and_limit(module: ModuleType) -> None:
            execute(module)
            self._limit()

        spec.loader.exec_module = execute_and_limit
        return spec


@contextmanager
def limited_threads(nprocs: int | None) -> Iterator[None]:
    """Keep the workers and every library to `nprocs` cores, or with None to the cores that are available."""
    global _nprocs
    previous, _nprocs = _nprocs, nprocs or _nprocs
    try:
        with ThreadLimit(available_cores()):
            yield
    finally:
        _nprocs = previous


def torchrun_share() -> tuple[int, int]:
    """Return this process's rank and the number of processes.

    Some schedulers set RANK and WORLD_SIZE for every task, but only torchrun sets TORCHELASTIC_RUN_ID.
    """
    under_torchrun = "TORCHELASTIC_RUN_ID" in os.environ
    return (int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])) if under_torchrun else (0, 1)
