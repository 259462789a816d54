"""The participant level against the plain way, whole process against whole process, on the CPU.

python benchmarks/participant.py [HCP_DIR] [--model DIR] [--repeats N]

HCP_DIR holds one run. Without it, a run of HCP's size is simulated; without a model, a quick one is trained.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

APP = [sys.executable, "-m", "bids_manifold"]
SIMULATE = """
import sys, pathlib, numpy
from nibabel.cifti2 import BrainModelAxis
from bids_manifold.demo.simulation import cortex_axis, write_dtseries
axis = cortex_axis() + BrainModelAxis.from_mask(numpy.ones((31870, 1, 1)), "thalamus_left", numpy.eye(4))
series = 10_000 + 100 * numpy.random.default_rng(0).standard_normal((1200, len(axis)), dtype="f4")
write_dtseries(pathlib.Path(sys.argv[1]), series, 0.72, axis)
"""


def measure(command: list[str | Path]) -> tuple[float, float]:
    """Seconds, and peak memory in GB."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: {' '.join(map(str, command))}")
    return time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def compare(root: Path | None, model: Path | None, repeats: int, scratch: Path) -> None:
    if not root:
        root = scratch / "input"
        name = "1/MNINonLinear/Results/rfMRI_REST1_LR/rfMRI_REST1_LR_Atlas_MSMAll_hp2000_clean.dtseries.nii"
        # In a process of its own: a child's peak memory starts from its parent's.
        measure([sys.executable, "-c", SIMULATE, root / name])
    if not model:
        measure([*APP, root, scratch / "trained", "train", "--preset", "quick"])
        model = scratch / "trained" / "model"
    (run,) = root.rglob("*.dtseries.nii")

    plain, ours = [], []
    for repeat in range(repeats):
        plain.append(measure([sys.executable, Path(__file__).with_name("plain.py"), run, model, scratch / "plain.npy"]))
        ours.append(measure([*APP, root, scratch / str(repeat), "participant", "--model", model, "--device", "cpu"]))
    medians = {}
    for label, figures in {"plain way": plain, "bids_manifold": ours}.items():
        seconds, memory = zip(*figures, strict=True)
        medians[label] = statistics.median(seconds)
        print(f"{label:<14}{medians[label]:6.1f} s ({min(seconds):.1f} to {max(seconds):.1f}), {max(memory):.2f} GB")
    latents = np.loadtxt(next((scratch / "0").rglob("*latent_timeseries.tsv")), skiprows=1)[:, 1:]
    agreement = np.corrcoef(latents.ravel(), np.load(scratch / "plain.npy").ravel())[0, 1]
    print(f"{medians['plain way'] / medians['bids_manifold']:.1f}× as fast; the latents correlate at {agreement:.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=Path, nargs="?", metavar="HCP_DIR")
    parser.add_argument("--model", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        compare(arguments.root, arguments.model, arguments.repeats, Path(folder))
