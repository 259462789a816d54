"""`train` and `group` on 100 and on 1,000 participants, each with four runs of 1,200 frames × 360 regions.

python benchmarks/scale.py [--keep DIR] [--sizes 100 1000] [--levels train group again]

The first 100 are simulated and encoded into 256 latents. The others are links to their files, which saves 40 GB and
changes the statistics but not the work. It needs about 12 GB of disk. `again` runs `group` with another target.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from measuring import APP, measure

DISTINCT = 100
SIMULATED = Path(__file__).with_name("simulated.py")
OPTIONS = "--latent-size", 256, "--device", "cpu"


def _multiply(source: Path, target: Path, participants: int) -> None:
    from simulated import describe_cohort

    for side in ("in", "out"):
        for number in range(participants):
            old, new = f"sub-{number % DISTINCT:04}", f"sub-{number:04}"
            for path in (source / side / old).glob("*/*"):
                copy = target / side / new / path.parent.name / path.name.replace(old, new)
                copy.parent.mkdir(parents=True, exist_ok=True)
                if path.name.endswith("_record.json"):
                    copy.write_text(path.read_text().replace(old, new))
                else:
                    copy.hardlink_to(path)
    describe_cohort(target / "in", participants)
    shutil.copytree(source / "out/model", target / "out/model")


def compare(scratch: Path, sizes: list[int], levels: list[str]) -> None:
    def timed(folder: Path, output: str, level: str, *options: object) -> None:
        seconds, memory = measure([*APP, folder / "in", folder / output, level, *OPTIONS, *options])
        print(f"{level:<12}{folder.name:>5} participants: {seconds:5.0f} s, {memory:.1f} GB", flush=True)

    if not (first := scratch / str(DISTINCT)).exists():
        measure([sys.executable, SIMULATED, "cohort", first / "in", DISTINCT])
        timed(first, "out", "train")
        timed(first, "out", "participant")
    for size in sizes:
        if not (folder := scratch / str(size)).exists():
            _multiply(first, folder, size)
        if "train" in levels:
            timed(folder, "trained", "train", "--overwrite")
        if "group" in levels:
            timed(folder, "out", "group", "--overwrite")
            print(f"The report has {(folder / 'out/group.html').stat().st_size / 1e6:.1f} MB.", flush=True)
        if "again" in levels:
            timed(folder, "out", "group", "--target", "age")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--keep", type=Path, help="work here, and reuse what is there")
    parser.add_argument("--sizes", type=int, nargs="*", default=[DISTINCT, 1000])
    parser.add_argument("--levels", nargs="*", default=["train", "group", "again"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        compare(arguments.keep or Path(folder), arguments.sizes, arguments.levels)
