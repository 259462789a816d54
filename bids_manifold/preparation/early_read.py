"""A job's first large run is read on a spare core, while the libraries and the model are loading."""

import sys
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

from bids_manifold.cortex import smoothing
from bids_manifold.cortex.templates import HEMISPHERES
from bids_manifold.derivatives.fingerprints import fingerprint
from bids_manifold.inputs.recording import Recording, read_run
from bids_manifold.inputs.run import Atlas, Run
from bids_manifold.models.description import Space
from bids_manifold.settings import RUN_SETTINGS, RunSettings

_SHORT_RUN_BYTES = 100e6
# Between any two of numpy's calls, a thread waits this long for one that runs Python. The default is 25 times as long.
_SWITCH_SECONDS = 0.0002
_started: dict[Run, tuple[object, Future[Recording]]] = {}


def is_short(run: Run) -> bool:
    """Tell whether the run is small enough to be encoded on one core, beside others."""
    return run.path.is_file() and run.path.stat().st_size < _SHORT_RUN_BYTES


@contextmanager
def reading_early(run: Run, atlas: Atlas, settings: RunSettings, space: Space) -> Iterator[None]:
    """Read and hash the run in a thread. Within this block, `recording` gives the result or raises its error."""

    def read() -> Recording:
        values = read_run(run, atlas, settings, len(space.regions))
        fingerprint(run.path)
        return values

    interval = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_SECONDS)
    try:
        with ThreadPoolExecutor(1) as reader:
            _started[run] = settings.pick(RUN_SETTINGS), reader.submit(read)
            if space.kind == "surface":  # Scoring the reconstruction will need these.
                reader.map(smoothing.kernel, HEMISPHERES)
            yield
    finally:
        _started.clear()
        sys.setswitchinterval(interval)


def recording(run: Run, atlas: Atlas, settings: RunSettings, regions: int) -> Recording:
    """Read a run, unless that has been started with these settings."""
    if (started := _started.pop(run, None)) and started[0] == settings.pick(RUN_SETTINGS):
        return started[1].result()
    return read_run(run, atlas, settings, regions)
