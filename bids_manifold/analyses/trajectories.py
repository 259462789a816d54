"""This module holds the participants' trajectories through one stimulus, and their mean.

A trajectory is frames × latents, with a row of NaN for a censored frame. Trajectories may differ in length.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg, ndimage

from bids_manifold.analyses.inference import mean_of_present
from bids_manifold.analyses.stacks import Stack
from bids_manifold.errors import UnsupportedAnalysisError

# Filtering disturbs both ends of everyone's run alike, which would pass for a shared response.
MARGIN_SECONDS = 30
# Filtering also disturbs the speed beside a gap, by up to a third. That falls to about 1% after these many seconds.
_AFTER_ONE_FRAME = 6
_AFTER_LONGER_GAP = 14
MIN_FRAMES = 20
COMPONENTS = 24  # The paper follows this many.
_WHOLE = slice(None)


def steps(trajectory: np.ndarray) -> np.ndarray:
    """Return the change since the previous frame, which is NaN at the first frame and across a gap."""
    return np.diff(trajectory, axis=0, prepend=np.full_like(trajectory[:1], np.nan))


def speed(changes: np.ndarray, tr: float) -> np.ndarray:
    """Return the Euclidean length of every change, per second."""
    return np.linalg.norm(changes, axis=1) / tr


def padded(rows: np.ndarray, length: int) -> np.ndarray:
    """Cut the rows to `length`, or lengthen them with NaN. A mask is lengthened with False."""
    if len(rows) == length:
        return rows
    fill = False if rows.dtype == bool else np.nan
    return np.concatenate([rows[:length], np.full((max(length - len(rows), 0), *rows.shape[1:]), fill, rows.dtype)])


def _clear_of_gaps(present: np.ndarray, tr: float) -> np.ndarray:
    """Mark the frames that are far enough from every gap for their speed to be undisturbed."""
    clear = np.ones(len(present), bool)
    for (gap,) in ndimage.find_objects(ndimage.label(~present)[0]):
        reach = round((_AFTER_ONE_FRAME if gap.stop - gap.start == 1 else _AFTER_LONGER_GAP) / tr)
        clear[max(gap.start - reach, 0) : gap.stop + reach + 1] = False
    return clear


class Track(NamedTuple):
    """A track is one participant's trajectory, with masks of what the statistics may use.

    `follows` marks the frames that were acquired just after the frame in the row above. `inner` marks the frames that
    are present and lie MARGIN_SECONDS or more from the first and last that are. `speed` is NaN where the run's ends or
    a gap disturb it.
    """

    values: np.ndarray
    follows: np.ndarray
    inner: np.ndarray
    speed: np.ndarray

    @classmethod
    def of(cls, trajectory: np.ndarray, tr: float) -> Self:
        present, frames = ~np.isnan(trajectory[:, 0]), np.arange(len(trajectory))
        margin = math.ceil(MARGIN_SECONDS / tr)
        inner = present & (frames >= frames[present][0] + margin) & (frames <= frames[present][-1] - margin)
        usable_speed = np.where(inner & _clear_of_gaps(present, tr), speed(steps(trajectory), tr), np.nan)
        return cls(trajectory, frames > 0, inner, usable_speed)

    @property
    def steps(self) -> np.ndarray:
        """Return the change since the row above, or NaN where that row was not the previous frame."""
        changes = steps(self.values)
        changes[~self.follows] = np.nan
        return changes

    @property
    def inner_values(self) -> np.ndarray:
        return np.where(self.inner[:, None], self.values, np.nan)

    def resized(self, length: int) -> Track:
        return Track(*(padded(part, length) for part in self))

    def rearranged(self, frames: np.ndarray) -> Track:
        """Return a track whose row i is frame `frames[i]`, or is absent where that is -1."""
        values, follows, inner, speeds = (part[frames] for part in self.resized(len(self.values) + 1))
        return Track(values, follows & (np.diff(frames, prepend=-2) == 1), inner, speeds)


def merged(tracks: Sequence[Track]) -> Track:
    """Average one participant's runs of one stimulus, so that the participant counts once.

    No step is taken between two frames that average different sets of runs.
    """
    if len(tracks) == 1:
        return tracks[0]
    length = max(len(track.values) for track in tracks)
    values, follows, inner, speeds = map(np.stack, zip(*(track.resized(length) for track in tracks), strict=True))
    present = ~np.isnan(values[:, :, 0])
    same_runs = (present == np.roll(present, 1, axis=1)).all(axis=0)
    return Track(
        mean_of_present(values).astype(np.float32),
        same_runs & (follows | ~present).all(axis=0),
        (inner == present).all(axis=0) & present.any(axis=0),
        mean_of_present(speeds),
    )


def joined(tracks: Sequence[Track]) -> Track:
    """Put tracks end to end. No step is taken from one to the next."""
    return Track(*map(np.concatenate, zip(*tracks, strict=True)))


class MeanTrajectory(NamedTuple):
    """Every field has one row per frame.

    `participants` counts those who are present. `speed` is the length of their mean change since the previous frame, in
    latent units per second. `even_speed` estimates that speed with everyone present, and is NaN at the run's ends and
    where under half of the participants are present.
    """

    participants: np.ndarray
    mean: np.ndarray
    speed: np.ndarray
    even_speed: np.ndarray


def mean_trajectory(tracks: Sequence[Track], tr: float) -> MeanTrajectory:
    """Average the tracks frame by frame, over the participants who are present.

    The mean of fewer participants is noisier, and so faster. `even_speed` corrects that by the mean product of two
    participants' changes, which does not depend on their number. With d as the changes of the n participants at a
    frame, and N as the largest n,

        shared = (|Σ d|² − Σ |d|²) / (n (n − 1))
        even_speed = √(shared + (Σ |d|² / n − shared) / N) / tr
    """
    shape = max(len(track.values) for track in tracks), tracks[0].values.shape[1]
    positions, changes, inner_changes = np.zeros((3, *shape))
    present, moving, inner, squares = np.zeros((4, shape[0]))
    for track in (track.resized(shape[0]) for track in tracks):
        change = track.steps
        is_present, has_step = ~np.isnan(track.values[:, 0]), ~np.isnan(change[:, 0])
        change[~has_step] = 0
        is_inner = has_step & track.inner
        np.add(positions, track.values, out=positions, where=is_present[:, None])
        present += is_present
        # The mean itself jumps whenever someone is censored; the mean of the changes does not.
        changes += change
        moving += has_step
        np.add(inner_changes, change, out=inner_changes, where=is_inner[:, None])
        inner += is_inner
        squares += np.square(change).sum(axis=1) * is_inner

    def divided(total: np.ndarray, count: np.ndarray) -> np.ndarray:
        return total / np.where(count, count, np.nan)[:, None]

    count = np.where(inner >= max(2, inner.max() / 2), inner, np.nan)
    shared = (np.square(inner_changes).sum(axis=1) - squares) / (count * (count - 1))
    even = np.sqrt((shared + (squares / count - shared) / max(inner.max(), 1)).clip(min=0)) / tr
    return MeanTrajectory(present.astype(int), divided(positions, present), speed(divided(changes, moving), tr), even)


def too_short(who: str, frames: int = MIN_FRAMES) -> UnsupportedAnalysisError:
    """Return the error for an analysis that lacks enough frames between the run's margins."""
    return UnsupportedAnalysisError(
        f"It needs {who} with {frames} usable frames more than {MARGIN_SECONDS} s from both ends of the run."
    )


def scaled_sums(totals: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Divide sums over participants, … × frames × latents, by √n and centre them over the frames.

    Dividing by √n keeps a frame's noise the same however many participants it has.
    """
    scaled = totals * (1 / np.sqrt(counts.clip(min=1), dtype=np.float32))[:, None]
    scaled -= scaled.mean(axis=-2, keepdims=True)
    return scaled


def leading_axes(rows: np.ndarray, count: int) -> np.ndarray:
    """Return the leading principal axes of centred rows, as latents × `count`.

    An axis has its largest loading positive. An axis that the rows do not span is 0.
    """
    wide = len(rows) < rows.shape[1]
    scatter = rows @ rows.T if wide else rows.T @ rows
    leading = max(len(scatter) - count, 0), len(scatter) - 1
    variances, axes = linalg.eigh(scatter, subset_by_index=leading, overwrite_a=True, check_finite=False)
    spanned = np.flatnonzero(variances > 1e-5 * variances[-1])[::-1][:count]
    axes = rows.T @ axes[:, spanned] / np.sqrt(variances[spanned]) if wide else axes[:, spanned]
    axes = axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(len(spanned))])
    return np.pad(axes, ((0, 0), (0, count - len(spanned)))).astype(np.float32)


class Panel(NamedTuple):
    """A panel holds the participants' trajectories at the inner frames that enough of them have.

    `values` is centred within a participant, and is 0 where they are absent. `present` is participants × frames.
    `members` gives the participants' positions among the tracks, and `rows` the frames' positions in a track.
    """

    values: Stack
    present: np.ndarray
    members: np.ndarray
    rows: np.ndarray

    @classmethod
    def of(cls, tracks: Sequence[Track], frames: slice = _WHOLE, fewest: int = MIN_FRAMES) -> Self:
        """Keep the `frames` that have two or more participants, and half as many as the fullest frame.

        A participant with under `fewest` of these frames is left out.
        """
        masks = [track.inner for track in tracks]
        length = max(map(len, masks))
        inner = np.array([padded(mask, length)[frames] for mask in masks])
        shared = inner.sum(axis=0) >= max(2, inner.sum(axis=0).max(initial=0) / 2)
        members = np.flatnonzero(inner[:, shared].sum(axis=1) >= fewest)
        if len(members) < 2:
            raise too_short("two participants", fewest)
        present, rows = inner[np.ix_(members, shared)], np.arange(length)[frames][shared]
        latents = tracks[0].values.shape[1]

        def centred(number: int) -> np.ndarray:
            kept = tracks[int(members[number])].values[rows[present[number]]]
            kept -= kept.mean(axis=0)
            if len(kept) == len(rows):
                return kept
            filled = np.zeros((len(rows), latents), np.float32)
            filled[present[number]] = kept
            return filled

        return cls(Stack(centred, len(members), len(rows), latents), present, members, rows)

    def scaled_sum(self, mask: np.ndarray | None = None) -> np.ndarray:
        """Return the `scaled_sums` of the participants in `mask`, or of everyone, as frames × latents."""
        if mask is None:
            return scaled_sums(self.values.total, self.present.sum(axis=0))
        return scaled_sums(self.values.totals(mask[None])[0], self.present[mask].sum(axis=0))

    @property
    def components(self) -> int:
        """Return the number of components to follow, which is smaller for a short clip because it spans few."""
        return min(COMPONENTS, self.values.latents, max(self.values.frames // 3, 1))


def inner_mean(tracks: Sequence[Track], frames: int) -> np.ndarray:
    """Return the mean trajectory over `frames` frames, with NaN outside those of the tracks' panel."""
    panel = Panel.of(tracks)
    mean = np.full((frames, panel.values.latents), np.nan, np.float32)
    mean[panel.rows] = panel.values.total / panel.present.sum(axis=0).clip(min=1)[:, None]
    return mean


def whole_panel(tracks: Sequence[Track]) -> Panel:
    """Return the panel of these tracks, none of which may be left out."""
    panel = Panel.of(tracks)
    if len(panel.members) < len(tracks):
        raise too_short("every participant")
    return panel
