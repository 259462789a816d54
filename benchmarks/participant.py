"""The participant level against the plain way, whole process against whole process, on the CPU.

python benchmarks/participant.py [HCP_DIR] [--repeats N] [--long] [--keep DIR]

HCP_DIR holds one run. Without it, a run of HCP's size is simulated. --long adds one of 12,000 frames (4.4 GB).
"""

import argparse
import shutil
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from measuring import APP, measure, show

HERE = Path(__file__).parent
FURTHER_RUNS = 3
THROUGH_THE_API = "import sys, bids_manifold; bids_manifold.load_model(sys.argv[1]).encode(sys.argv[2])"
# The published network costs as much with random weights as with trained ones.
CHECKPOINT = """
import sys, torch
from bids_manifold.models.convolutional import ConvolutionalVAE
torch.save(dict(ConvolutionalVAE(1, 256).with_kaiming_weights().named_parameters()), sys.argv[1])
"""


def simulated(folder: Path, frames: int) -> Path:
    if not folder.exists():
        # In a process of its own: a child's peak memory starts from its parent's.
        measure([sys.executable, HERE / "simulated.py", "run", folder, frames])
    return folder


def compare(root: Path | None, repeats: int, long: bool, scratch: Path) -> None:
    scratch.mkdir(parents=True, exist_ok=True)
    root = root or simulated(scratch / "input", 1200)
    (run,), models = root.rglob("*.dtseries.nii"), {}
    if not (scratch / "published.pt").exists():
        measure([sys.executable, "-c", CHECKPOINT, scratch / "published.pt"])
    choices = {kind: ("--frame-model", kind) for kind in ("vae", "linear")}
    for kind, choice in (choices | {"published": ("--frame-weights", scratch / "published.pt")}).items():
        # The quick preset's networks cost as much to apply as the default's, given as many seeds.
        options = "--preset", "quick", *choice, "--context-seeds", 1, 2, 3, "--trait-size", 32
        measure([*APP, root, scratch / kind, "train", *options])
        models[kind] = scratch / kind / "model"

    def participant(folder: Path, kind: str) -> tuple[float, float]:
        shutil.rmtree(scratch / f"{kind}-out", ignore_errors=True)
        return measure(
            [*APP, folder, scratch / f"{kind}-out", "participant", "--model", models[kind], "--device", "cpu"]
        )

    # The same run stands for several people's, to find what each further run of one job costs.
    several = scratch / "several"
    for number in range(1, 2 + FURTHER_RUNS):
        copy = several / str(number) / Path(*run.relative_to(root).parts[1:])
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(run, copy)

    figures = defaultdict(list)
    for _ in range(repeats):
        plain_way = [sys.executable, HERE / "plain.py", run, models["published"], scratch / "plain.npy"]
        figures["plain"].append(measure(plain_way))
        for kind in models:
            figures[f"participant, {kind}"].append(one := participant(root, kind))
            if kind != "vae":
                seconds, memory = participant(several, kind)
                figures[f"each further run, {kind}"].append(((seconds - one[0]) / FURTHER_RUNS, memory))
        figures["load_model().encode()"].append(measure([sys.executable, "-c", THROUGH_THE_API, models["vae"], run]))
    medians = {name: [statistics.median(each) for each in zip(*own, strict=True)] for name, own in figures.items()}
    plain, plain_memory = medians.pop("plain")
    for name, (seconds, memory) in medians.items():
        show(name, seconds, plain, "s", f"{memory:.1f} against {plain_memory:.1f} GB")
    latents = np.loadtxt(next((scratch / "published-out").rglob("*latent_timeseries.tsv")), skiprows=1)[:, 1:]
    print(f"The latents correlate at {np.corrcoef(latents.ravel(), np.load(scratch / 'plain.npy').ravel())[0, 1]:.4f}.")
    if long:
        seconds, memory = participant(simulated(scratch / "long", 12_000), "vae")
        size = next((scratch / "long").rglob("*.nii")).stat().st_size / 1e9
        print(f"12,000 frames: {seconds:.0f} s, {seconds / medians['participant, vae'][0]:.1f} times as long; ", end="")
        print(f"{memory:.1f} GB, {memory / size:.2f} times the file.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=Path, nargs="?", metavar="HCP_DIR")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--long", action="store_true")
    parser.add_argument("--keep", type=Path, help="work here, and reuse its models")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        compare(arguments.root, arguments.repeats, arguments.long, arguments.keep or Path(folder))
