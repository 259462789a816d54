"""What the benchmarks share."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

APP = [sys.executable, "-m", "bids_manifold"]


def _shared_gigabytes(process: int) -> float:
    """Of a process and its children, counting once what they share. Linux only."""
    total = 0.0
    with suppress(OSError, IndexError):
        total += int(Path(f"/proc/{process}/smaps_rollup").read_text().split("Pss:")[1].split()[0]) * 1024 / 1e9
        children = Path(f"/proc/{process}/task/{process}/children").read_text().split()
        total += sum(_shared_gigabytes(int(child)) for child in children)
    return total


def measure(command: list) -> tuple[float, float]:
    """Seconds, and peak memory in GB: that of the largest process, or of all of them sampled now and then."""
    start, together = time.perf_counter(), 0.0
    next_sample = start + 1
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while True:
        ended, status, usage = os.wait4(process.pid, os.WNOHANG)
        if ended:
            break
        if (now := time.perf_counter()) > next_sample:
            together = max(together, _shared_gigabytes(process.pid))
            # Sampling a large process is slow, and may take only a hundredth of a core from what is being timed.
            next_sample = now + max(1, 100 * (time.perf_counter() - now))
        time.sleep(0.01)
    if status:
        sys.exit(f"Failed: {' '.join(map(str, command))}")
    return time.perf_counter() - start, max(together, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9)


def seconds(function: Callable[[], object], repeats: int = 3) -> float:
    """The median."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def show(what: str, ours: float, baseline: float, unit: str, note: str = "") -> None:
    print(f"{what:<44}{ours:8.3g} against {baseline:.3g} {unit}: {baseline / ours:.1f}×  {note}", flush=True)
