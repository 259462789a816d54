import html
import json
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import torch
from scipy.ndimage import gaussian_filter1d

from bids_manifold.cli import main
from bids_manifold.demo.simulation import REGIONS, Study
from bids_manifold.inputs.discovery import find_runs
from bids_manifold.preparation.input_space import input_space
from bids_manifold.preparation.loading import load_run
from bids_manifold.settings import Settings

SMALL_STUDY = Study(clip_frames=25, response_size=3)
GOLDEN = Path(__file__).parent / "golden"
PLOT = "document.getElementById('explorer-plot')"  # A browser test's script reaches the explorer by this.


def run(folder, level, *options):
    return main([str(folder / "in"), str(folder / "out"), level, *map(str, options)])


def settled(page):
    """Wait for the explorer, if the page has one. Its library is unpacked only after the page has loaded."""
    page.locator("#explorer-plot:not(.js-plotly-plot)").wait_for(state="detached")
    return page


def read(path):
    return pd.read_csv(path, sep="\t", na_values="n/a", keep_default_na=False)


def source(folder, participant="01", task="rest"):
    return folder / f"in/sub-{participant}/func/sub-{participant}_task-{task}_seg-Simulated_stat-mean_timeseries.tsv"


def result(folder, kind, participant="01", task="rest"):
    return next((folder / f"out/sub-{participant}").glob(f"**/*_task-{task}*_desc-{kind}_*.tsv"))


def group(folder, kind):
    return read(folder / f"out/group/desc-{kind}_stats.tsv")


def model_ids(folder):
    stages = json.loads((folder / "out/model/model.json").read_text())["stages"]
    return {name: stage["model_id"] for name, stage in stages.items()}


def snapshot(folder):
    """When each file other than a log was last written."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.parent.name != "logs")
    return {path.relative_to(folder).as_posix(): path.stat().st_mtime_ns for path in files}


def tables(output):
    return {path.relative_to(output).as_posix(): path.read_bytes() for path in output.glob("[!.]*/**/*.tsv")}


def changed(before, after):
    return {name for name in before.keys() | after.keys() if before.get(name) != after.get(name)}


def touch_all(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def found(root, **settings):
    return find_runs(root, Settings.from_values(settings))


def load(root, number=0, **settings):
    """One run, as the levels read it."""
    dataset, settings = found(root, **settings), Settings.from_values(settings)
    space = input_space(dataset, settings)
    return load_run(dataset.runs[number], dataset.input.atlas, space, settings, torch.device("cpu"))


def save(table, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(table).to_csv(path, sep="\t", index=False, na_rep="n/a")


def write_gifti(path, frames, **meta):
    path.parent.mkdir(parents=True, exist_ok=True)
    arrays = [nib.gifti.GiftiDataArray(frame.astype(np.float32), "time series", meta=meta) for frame in frames]
    nib.GiftiImage(darrays=arrays).to_filename(path)


def write_nifti(path, values, affine=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.Nifti1Image(np.asarray(values, np.float32), np.diag([3.0, 3, 3, 1]) if affine is None else affine).to_filename(
        path
    )
    return path


def write_confounds(path, frames, moved=(), unsteady=0, seed=0):
    """A table like fMRIPrep's, with its sidecar."""
    rng, motion = np.random.default_rng(seed), [f"{kind}_{axis}" for kind in ("trans", "rot") for axis in "xyz"]
    table = {}
    for name in (*motion, "csf", "white_matter", "global_signal"):
        values = pd.Series(rng.standard_normal(frames).cumsum())
        table |= {name: values, f"{name}_derivative1": values.diff()}
        table |= {f"{name}_power2": values**2, f"{name}_derivative1_power2": values.diff() ** 2}
    masks = {f"a_comp_cor_{number:02}": "combined" if number else "CSF" for number in range(8)}
    table |= {name: rng.standard_normal(frames) for name in (*masks, "aroma_motion_03", "cosine00")}
    table["framewise_displacement"] = [np.nan, *np.where(np.isin(np.arange(1, frames), moved), 0.9, 0.1)]
    table["std_dvars"] = [np.nan, *np.where(np.arange(1, frames) == 50, 2, 1)]
    table |= {f"non_steady_state_outlier{number:02}": np.eye(frames)[number] for number in range(unsteady)}
    save(table, path)
    path.with_suffix(".json").write_text(json.dumps({name: {"Mask": mask} for name, mask in masks.items()}))
    return pd.DataFrame(table)


def first_screen(folder, name="group"):
    """The report's findings, without the warnings under them."""
    page = (folder / f"out/{name}.html").read_text()
    return html.unescape(
        page.partition('<section id="findings">')[2].partition("</section>")[0].partition("<h3>What could")[0]
    )


def resting(seed, frames=200, person=None):
    """Frames × the simulated regions, with four networks that everyone has and a pattern that is the person's own."""
    own = np.random.default_rng([1, seed if person is None else person]).standard_normal((6, REGIONS))
    mixing = np.vstack([np.eye(4)[:, np.arange(REGIONS) % 4], 0.25 * own, 0.6 * np.eye(REGIONS)])
    return (
        1.9 * gaussian_filter1d(np.random.default_rng(seed).standard_normal((frames, len(mixing))), 1, axis=0) @ mixing
    )


def write_run(folder, participant, values, task="rest", tr=2, decimals=3, session=None):
    """`task` may go on with other entities."""
    names = [f"sub-{participant}", *[f"ses-{session}"] * bool(session)]
    path = folder.joinpath("in", *names, "func", "_".join([*names, f"task-{task}_seg-Simulated_timeseries.tsv"]))
    save(pd.DataFrame(values.round(decimals), columns=[f"ROI{number + 1}" for number in range(REGIONS)]), path)
    path.with_suffix(".json").write_text(json.dumps({"RepetitionTime": tr}))
    return path
