"""The methods of `Trajectories` that give several tables return them in these results, which can draw themselves."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bids_manifold.analyses.annotations import Related
from bids_manifold.api import plots
from bids_manifold.reports.result_figures import plot_partings


class Annotated(Related):
    """`Trajectories.annotations` returns this.

    Attributes
    ----------
    tests : DataFrame
        Rows of the annotations table.
    directions : DataFrame
        Annotations × latents: the change in the trajectory for one SD of each. `decode` turns a row into a map.
    notes : list of str
        Which annotations were not tested, and why.

    Examples
    --------
    >>> tests, directions, notes = annotated
    """

    def plot(self) -> Figure:
        """Draw each annotation's correlation with the trajectory and with its speed. A filled dot is reliable.

        Examples
        --------
        >>> figure = annotated.plot()
        """
        return plots.plot(self.tests)


class _Differences(NamedTuple):
    tests: pd.DataFrame
    partings: pd.DataFrame
    means: dict[Any, pd.DataFrame]


class Compared(_Differences):
    """`Trajectories.compare` returns this.

    Attributes
    ----------
    tests : DataFrame
        A row for each measure.
    partings : DataFrame
        The onset, duration and p of each stretch in which the two mean trajectories are apart.
    means : dict
        Each level's mean trajectory, as `Trajectories.mean` gives it.

    Examples
    --------
    >>> sorted(compared.means)
    ['adult', 'child']
    """

    _tr: float
    _courses: list[tuple[str, np.ndarray]]
    _distance: pd.DataFrame

    def plot(self) -> Figure:
        """Draw the two means along the leading components, and the distance between them, shaded where they part.

        Examples
        --------
        >>> figure = compared.plot()
        """
        return plots.drawn(plot_partings, "", self._tr, self._courses, self._distance, self.partings)
