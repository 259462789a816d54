"""How far the frame VAE's r² lies above PCA's where a curved manifold is planted, with two latents.

python benchmarks/manifolds.py FOLDER [ring] [cortex]

Filtering mixes each frame with its neighbours and so blurs the manifold. Both are therefore also run with --clean none.
"""

import sys
import time
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from bids_manifold import load_outputs
from bids_manifold.cli import main
from bids_manifold.cortex.grid import build_grid
from bids_manifold.cortex.templates import cortex_axis
from bids_manifold.demo.simulation import write_dtseries
from bids_manifold.files import write_file, write_json

TR, NOISE_SD = 2, 0.3


def travelling_bump(places: np.ndarray, frames: int, rng: np.random.Generator) -> np.ndarray:
    """A bump of unit SD wanders round a ring. `places` gives each feature's angle on it."""
    angles = rng.uniform(0, 2 * np.pi) + np.cumsum(rng.normal(0, 0.3, frames))
    bump = np.exp(12 * (np.cos(angles[:, None] - places) - 1), dtype=np.float32)
    return (bump - bump.mean()) / bump.std() + NOISE_SD * rng.standard_normal(bump.shape, np.float32)


def ring(folder: Path, participants: int = 20, frames: int = 600) -> None:
    rng = np.random.default_rng(0)
    write_json(folder / "task-rest_timeseries.json", {"RepetitionTime": TR})
    for number in range(participants):
        table = pd.DataFrame(travelling_bump(np.arange(80) * 2 * np.pi / 80, frames, rng)).add_prefix("ROI")
        path = folder / f"sub-{number:02}/func/sub-{number:02}_task-rest_seg-Ring_timeseries.tsv"
        write_file(path, table.to_csv(sep="\t", index=False, float_format="%.3f"))


def cortex(folder: Path, participants: int = 10, frames: int = 300) -> None:
    """A band sweeps round both hemispheres, along the azimuth of their spheres."""
    rng, grid = np.random.default_rng(0), build_grid()
    size = grid.pixel_source.shape[1]
    places = (grid.vertex_pixel // size % size * 2 * np.pi / size).astype(np.float32)
    for number in range(participants):
        results = folder / str(100_001 + number) / "MNINonLinear/Results/rfMRI_REST1_LR"
        path = results / "rfMRI_REST1_LR_Atlas_MSMAll_hp2000_clean.dtseries.nii"
        write_dtseries(path, travelling_bump(places, frames, rng), TR, cortex_axis())


if __name__ == "__main__":
    for name, cleaning in product(sys.argv[2:] or ("ring", "cortex"), ("none", "auto")):
        source, output = Path(sys.argv[1], name), Path(sys.argv[1], f"{name}-{cleaning}")
        {"ring": ring, "cortex": cortex}[name](source)
        start, options = time.perf_counter(), ["--stages", "frames", "--latent-size", "2", "--clean", cleaning]
        assert main([str(source), str(output), "all", *options, "--overwrite", "--analyses", "reconstruction"]) == 0
        table = load_outputs(output).group("reconstruction").query("task == 'rest'")[["model", "r2", "r2_unsmoothed"]]
        print(f"{name} with --clean {cleaning}, in {time.perf_counter() - start:.0f} s\n{table}", flush=True)
