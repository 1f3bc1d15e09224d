"""What the pictures share: matplotlib, a look, and somewhere to draw."""

try:
    import matplotlib.pyplot as plt
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'adamplus_native.plot needs matplotlib: pip install ".[plot]" in the project\'s folder, '
        "or pip install matplotlib",
        name=error.name,
    ) from error

from matplotlib import colors
from matplotlib.axes import Axes

__all__ = ["ACCENT", "BASE", "Axes", "axes", "colors", "legend_below", "plt"]

# Okabe and Ito's blue and vermilion, which stay apart in grey and for colour-blind readers.
BASE, ACCENT = "#0072b2", "#d55e00"


def axes(ax: Axes | None, size: tuple[float, float] = (6, 3.8)) -> Axes:
    """The caller's Axes as it is, or that of a new figure of `size` inches."""
    if ax is None:
        _, ax = plt.subplots(figsize=size, layout="constrained")
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def legend_below(ax: Axes, title: str | None) -> None:
    """Under the axis label, where it hides neither the data nor a title."""
    ax.legend(
        title=title,
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        borderaxespad=3.5,
        ncols=4,
        frameon=False,
        handlelength=1.4,
        handletextpad=0.4,
        columnspacing=1.2,
    )
