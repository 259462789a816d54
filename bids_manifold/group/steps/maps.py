"""This step draws t-SNE maps of the latents around the start of one clip, and through another."""

import numpy as np
import pandas as pd
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from bids_manifold.analyses.alignment import Viewing, nearest_frame
from bids_manifold.analyses.maps import tsne
from bids_manifold.analyses.trajectories import MARGIN_SECONDS
from bids_manifold.analyses.transitions import breaks
from bids_manifold.console import abbreviated
from bids_manifold.errors import UsageError
from bids_manifold.group.cohort import Stimuli, Stimulus
from bids_manifold.group.cohort.stimuli import NEEDS_EVENTS
from bids_manifold.group.step import Arrays, Output, Result, Section, Table, UnsupportedAnalysisError, noting, step
from bids_manifold.inputs.participants import level_key
from bids_manifold.reports.figures import COLOURS, GREY, panels, pictured, shortened

_SECONDS_EITHER_SIDE = 15
_MOST_PARTICIPANTS = 200
_MOST_PATH_FRAMES = 2000
_PAPERS_CLIP = "Northwest"  # The intrinsic-manifold study maps the start of this clip.
_AXES = {"xlabel": "t-SNE 1", "ylabel": "t-SNE 2", "xticks": [], "yticks": []}

MAP = Table(
    "map",
    f"t-SNE of the participants' frames within {_SECONDS_EITHER_SIDE} s of one clip's onset.",
    {"tsne1": "First axis of the map, in no unit.", "tsne2": "Second axis."},
)
PATH = Table(
    "path",
    "t-SNE of the mean trajectory through one clip.",
    {"boundary": "Whether the frame is a boundary.", **MAP.columns},
)


def _candidates(stimuli: Stimuli, asked: str | None) -> list[tuple[Stimulus, Viewing]]:
    """Return the viewings of the clip that --map-clip asks for, or else those of every clip."""
    shown = [(stimulus, viewing) for stimulus in stimuli.averaged for viewing in stimulus.viewings]
    if not asked:
        return shown
    if not (
        named := [(stimulus, viewing) for stimulus, viewing in shown if level_key(viewing.clip) == level_key(asked)]
    ):
        known = abbreviated(dict.fromkeys(viewing.clip for _, viewing in shown), 30) or "none"
        raise UsageError(f"--map-clip {asked}: there is no such clip. The clips are: {known}.")
    return named


def _is_clear_of_margin(viewing: Viewing) -> bool:
    return viewing.onset >= MARGIN_SECONDS + _SECONDS_EITHER_SIDE


def _onset_preference(stimulus: Stimulus, viewing: Viewing) -> tuple[bool, ...]:
    """Rank a viewing for the map around its onset. The change is clearest when the clip follows a break."""
    follows_break = any(abs(onset + length - viewing.onset) < 0.01 for onset, length in breaks(stimulus.viewings))
    return viewing.clip == _PAPERS_CLIP, _is_clear_of_margin(viewing), follows_break


def _around_onset(stimuli: Stimuli, stimulus: Stimulus, viewing: Viewing, seed: int) -> pd.DataFrame:
    """Map the participants' frames around the clip's onset.

    They are read from the runs and not from the mean's timeline, so the clip follows what that participant saw.
    """
    reach, points, labels = round(_SECONDS_EITHER_SIDE / stimulus.tr), [], []
    remaining = set(np.random.default_rng(seed).permutation(stimulus.participants)[:_MOST_PARTICIPANTS])
    for member in stimulus.sources:
        of_clip = [seen for seen in stimuli.viewings[member] if seen.clip == viewing.clip]
        if of_clip and member.participant in remaining:
            remaining.remove(member.participant)
            onset = nearest_frame(min(of_clip, key=lambda seen: abs(seen.number - viewing.number)).onset, stimulus.tr)
            values = stimuli.latents[member].values
            frames = np.arange(max(onset - reach, 0), min(onset + reach, len(values)))
            frames = frames[~np.isnan(values[frames, 0])]
            points.append(values[frames])
            labels += [(f"sub-{member.participant}", (frame - onset) * stimulus.tr) for frame in frames]
    table = pd.DataFrame(labels, columns=["participant_id", "lag"])
    table[["tsne1", "tsne2"]] = tsne(np.concatenate(points), seed)
    return table.assign(stimulus=stimulus.name, trial_type=viewing.clip)


def _path(stimulus: Stimulus, viewing: Viewing, boundaries: np.ndarray, seed: int) -> pd.DataFrame:
    """Map the mean trajectory through the clip, and mark the frames that are `boundaries`."""
    frames = np.arange(stimulus.frames)[viewing.frames(stimulus.tr)][:_MOST_PATH_FRAMES]
    frames = frames[~np.isnan(stimulus.mean.mean[frames, 0])]
    table = pd.DataFrame({"lag": frames * stimulus.tr - viewing.onset, "boundary": np.isin(frames, boundaries)})
    table[["tsne1", "tsne2"]] = tsne(stimulus.mean.mean[frames], seed, perplexity=50)
    return table.assign(stimulus=stimulus.name, trial_type=viewing.clip)


@step("Maps", "frames", MAP, PATH)
def maps(stimuli: Stimuli, trajectories: Arrays, *, map_clip: str | None, seed: int) -> Result:
    """Show whether frames around a clip's onset group by time or by participant, and the mean's path through a clip."""
    if not (candidates := _candidates(stimuli, map_clip)):
        raise UnsupportedAnalysisError(f"It needs a clip that two participants saw, {NEEDS_EVENTS}.")
    paragraphs, outputs, pictures = ["t-SNE of the latents. --map-clip chooses another clip."], [], []
    stimulus, viewing = max(candidates, key=lambda pair: _onset_preference(*pair))
    with noting(paragraphs, f"The map around {viewing.clip}"):
        outputs.append(Output(MAP, table := _around_onset(stimuli, stimulus, viewing, seed)))
        pictures.append(_onset_picture(table))
    repeated = {viewing.clip for _, viewing in candidates if viewing.number > 1}
    stimulus, viewing = max(candidates, key=lambda pair: (pair[1].clip in repeated, _is_clear_of_margin(pair[1])))
    with noting(paragraphs, f"The path through {viewing.clip}"):
        outputs.append(Output(PATH, table := _path(stimulus, viewing, trajectories[stimulus.name], seed)))
        pictures.append(_path_picture(table))
    clips = " and ".join(dict.fromkeys(pd.DataFrame(output.content)["trial_type"].iloc[0] for output in outputs))
    methods = [f"The latents in {clips} were displayed by t-SNE."] if outputs else []
    return Result(Section(paragraphs, pictures=pictures), outputs, methods)


@pictured(
    "Every participant's frames around the start of one clip. If the left map sorts by colour, the moment matters more "
    "than the person; if only the right does, the person matters more. Neighbouring frames always form short chains, "
    "and distances between far points mean nothing."
)
def _onset_picture(table: pd.DataFrame) -> Figure:
    figure, (by_time, by_participant) = panels(2, 2, 4.2)
    x, y, size = table["tsne1"], table["tsne2"], min(max(6000 / len(table), 3), 20)
    points = by_time.scatter(x, y, size, table["lag"], cmap="viridis", linewidths=0)
    figure.colorbar(points, label="time since the clip began (s)", shrink=0.8)
    colours = pd.factorize(table["participant_id"])[0] % len(COLOURS)
    by_participant.scatter(x, y, size, colours, cmap=ListedColormap(COLOURS), linewidths=0)
    by_time.set(title=f"{shortened(table['trial_type'].iloc[0])}, by time", **_AXES)
    by_participant.set(title="By participant (colours repeat)", **_AXES)
    return figure


@pictured(
    "The mean trajectory's path through one clip. Rings are its boundaries, with their time in seconds. A long "
    "straight line without a ring is a tear of t-SNE's own making."
)
def _path_picture(table: pd.DataFrame) -> Figure:
    figure, (axes,) = panels(1, 1, 4)
    axes.plot(table["tsne1"], table["tsne2"], color=GREY, linewidth=0.7, zorder=1)
    points = axes.scatter(table["tsne1"], table["tsne2"], c=table["lag"], cmap="viridis", s=22, zorder=2)
    for row in table[table["boundary"]].itertuples():
        axes.scatter(row.tsne1, row.tsne2, s=110, facecolor="none", edgecolor=COLOURS[1], zorder=3)
        axes.annotate(f"{row.lag:.0f}", (row.tsne1, row.tsne2), (7, 5), textcoords="offset points", color=COLOURS[1])
    axes.set(title=shortened(table["trial_type"].iloc[0]), **_AXES)
    figure.colorbar(points, label="time in the clip (s)", shrink=0.8)
    return figure
