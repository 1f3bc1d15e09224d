"""What the pictures share: matplotlib, a look, and somewhere to draw."""

try:
    import matplotlib.pyplot as plt
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'adamplus_native.plot needs matplotlib: pip install ".[plot]" in the project\'s folder, '
        "or pip install matplotlib",
        name=error.name,
    ) from error

from matplotlib.axes import Axes

__all__ = ["ACCENT", "BASE", "Axes", "axes", "plt"]

# Okabe and Ito's blue and vermilion, which stay apart in grey and for colour-blind readers.
BASE, ACCENT = "#0072b2", "#d55e00"


def axes(ax: Axes | None, size: tuple[float, float] = (6, 3.8)) -> Axes:
    """The caller's Axes as it is, or that of a new figure of `size` inches."""
    if ax is None:
        _, ax = plt.subplots(figsize=size, layout="constrained")
        ax.spines[["top", "right"]].set_visible(False)
    return ax
