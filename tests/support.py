import json
from pathlib import Path

import pandas as pd

from bids_manifold.cli import main
from bids_manifold.demo.simulation import Study

SMALL_STUDY = Study(clip_frames=25, response_size=3)
GOLDEN = Path(__file__).parent / "golden"


def run(folder, level, *options):
    return main([str(folder / "in"), str(folder / "out"), level, *map(str, options)])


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


def changed(before, after):
    return {name for name in before.keys() | after.keys() if before.get(name) != after.get(name)}


def touch_all(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
