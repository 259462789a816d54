"""This module runs many small tasks on many cores, in threads or in forks, which need not load anything again."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from multiprocessing.process import BaseProcess
from typing import Any

from threadpoolctl import ThreadpoolController

from bids_manifold.errors import ManifoldError
from bids_manifold.jobs import ThreadLimit, available_cores, share_of_cores

_log = logging.getLogger(__name__)
_QUEUED_PER_WORKER = 4
_WATCHER = "watcher of the parent"
_tasks: list[Callable[[], Any]] = []  # Only a worker fills this.
_controller = cache(ThreadpoolController)


def _initialise_worker(tasks: list[Callable[[], Any]]) -> None:
    """Keep the tasks, which a fork inherits without pickling, and arrange to end when the parent does."""

    def end_with_the_parent() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    _tasks[:] = tasks
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    threading.Thread(target=end_with_the_parent, name=_WATCHER, daemon=True).start()


def _has_other_threads() -> bool:
    """Tell whether a fork could copy a lock that some thread holds. A fork's own watcher holds none."""
    return sum(thread.name != _WATCHER for thread in threading.enumerate()) > 1


def can_fork() -> bool:
    return sys.platform == "linux" and available_cores() > 1 and not _has_other_threads()


@contextmanager
def in_a_fork(function: Callable[[], None]) -> Iterator[BaseProcess]:
    """Call the function in a fork while this block runs, and wait for it afterwards. An error in the block ends it.

    Each of the two has half of the cores, until the other has finished.
    """
    context, cores = multiprocessing.get_context("fork"), available_cores()
    finished = context.RawValue("b")

    @contextmanager
    def working(share: int) -> Iterator[None]:
        with share_of_cores(share, lambda: finished.value):
            yield
        finished.value = True

    def call() -> None:
        _initialise_worker([])
        with working(cores // 2):
            function()

    process = context.Process(target=call)
    process.start()
    try:
        with working(cores - cores // 2):
            yield process
        process.join()
    finally:
        process.kill()
        process.join()


def _run_task(number: int) -> Any:
    return _tasks[number]()


@contextmanager
def in_workers[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item]
) -> Iterator[Iterator[tuple[Item, Callable[[], Result]]]]:
    """Yield each item in order, with a function that returns its result or raises its error.

    Every task has one thread, even alone, so that its last digits do not depend on how many other tasks there are.
    Only Linux forks safely. Elsewhere the tasks run in turn, with all the threads. They also run in turn if the calling
    program has other threads, because a fork would copy the locks that those hold, and could wait for them forever.
    """
    tasks: list[Callable[[], Any]] = [partial(function, item) for item in items]
    count = min(available_cores(), len(items)) if sys.platform == "linux" else 0
    if count > 1 and _has_other_threads():
        _log.info("Other threads are running in this process, so %d tasks take one core in turn.", len(items))
        count = 1
    with ThreadLimit(1) if count else nullcontext():
        if count < 2:
            yield zip(items, tasks, strict=True)
            return
        pool = ProcessPoolExecutor(count, multiprocessing.get_context("fork"), _initialise_worker, (tasks,))
        ahead = min(_QUEUED_PER_WORKER * count, len(items))
        queue: deque[Future[Result]] = deque(pool.submit(_run_task, number) for number in range(ahead))

        def results() -> Iterator[tuple[Item, Callable[[], Result]]]:
            for number, item in enumerate(items, ahead):
                if number < len(items):
                    queue.append(pool.submit(_run_task, number))
                yield item, queue.popleft().result

        try:
            yield results()
        except BrokenProcessPool as error:
            raise ManifoldError(
                "A worker was killed, perhaps for its memory. Lower --nprocs; the same command resumes."
            ) from error
        finally:
            pool.shutdown(cancel_futures=True)


def from_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], most: int = 16
) -> Iterator[Result]:
    """Yield the result for each item in order, computed in up to `most` threads.

    This suits numpy's small products and factorisations, which release the GIL but cannot use several cores each. Only
    a few items are taken ahead, so that neither they nor their results need all be held.
    """
    count = min(available_cores(), most)
    with _controller().limit(limits=1), ThreadPoolExecutor(count) as pool:
        yield from (
            pool.map(function, items, buffersize=_QUEUED_PER_WORKER * count) if count > 1 else map(function, items)
        )


def in_threads[Item, Result](function: Callable[[Item], Result], items: Iterable[Item], most: int = 16) -> list[Result]:
    """Return all the results of `from_threads`."""
    return list(from_threads(function, items, most))
