"""These functions draw maps on the inflated cortex."""

from collections.abc import Mapping, Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from bids_manifold.cortex.views import BACKGROUND, MEDIAL_WALL, PRINT_WIDTH, SCREEN_WIDTH, four_views
from bids_manifold.reports.figures import panels, robust_limit

SIDES = "From the left: left lateral, left medial, right medial, right lateral."
_LOWEST_PRINT_DPI = 200


class _CortexImage(AxesImage):
    """This image paints the cortex when it is drawn: finely for print, and coarsely for a page, which must be small."""

    def __init__(self, axes: Axes, values: np.ndarray, limit: float) -> None:
        shades = matplotlib.colormaps["RdBu_r"].with_extremes(bad="#d5dae1")
        # Without interpolation an SVG embeds the pixels as they are, which is quicker than resampling them.
        super().__init__(axes, cmap=shades, norm=Normalize(-limit, limit), interpolation="none", origin="upper")
        # The two extra rows are those that MEDIAL_WALL and BACKGROUND index, from the end.
        self._colours = self.to_rgba(np.append(values, [np.nan, np.nan]), bytes=True)
        self._colours[[MEDIAL_WALL, BACKGROUND], -1] = 255, 0
        self._paint(SCREEN_WIDTH)

    def _paint(self, width: int) -> None:
        self.set_data(self._colours.take(four_views(width), axis=0))

    def draw(self, renderer: RendererBase) -> None:
        is_for_print = renderer.option_scale_image() or self.figure.dpi >= _LOWEST_PRINT_DPI
        self._paint(PRINT_WIDTH if is_for_print else SCREEN_WIDTH)
        super().draw(renderer)


def plot_cortex(axes: Axes, values: np.ndarray, limit: float) -> AxesImage:
    """Draw a value for every vertex in four views, on a colour scale from -limit to limit."""
    height, width = four_views(SCREEN_WIDTH).shape
    image = axes.add_image(_CortexImage(axes, values, limit))
    image.set_extent((0, width, height, 0))
    axes.set(xticks=[], yticks=[], frame_on=False, aspect="equal")
    return image


def limit_of(maps: Sequence[np.ndarray]) -> float:
    """Return a limit for the maps' colour scale that a few extreme values do not stretch."""
    values = np.concatenate(maps)
    return robust_limit([values[np.isfinite(values)]]) if np.isfinite(values).any() else 1


def cortex_figure(maps: Mapping[str, np.ndarray], unit: str, one_scale: bool = False) -> Figure:
    """Draw the named maps one under another. A map has a colour scale to itself unless `one_scale` is set."""
    figure, all_axes = panels(len(maps), 1, 1.6)
    for axes, (name, values) in zip(all_axes, maps.items(), strict=True):
        limit = limit_of(list(maps.values()) if one_scale else [values])
        figure.colorbar(plot_cortex(axes, values, limit), shrink=0.8, aspect=10, pad=0.01, label=unit)
        axes.set_ylabel(name)
    return figure
