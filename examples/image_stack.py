"""Two decays in each pixel of a stack of frames, and maps of their parameters and errors."""

import matplotlib.pyplot as plt
import numpy as np

import adamplus_native as ap

NAMES = ["fast amplitude", "fast lifetime", "slow amplitude", "slow lifetime"]


@ap.jit
def decay(t, a1, tau1, a2, tau2):
    return a1 * np.exp(-t / tau1) + a2 * np.exp(-t / tau2)


# A camera's frames, (time, row, column): a round cell whose slow lifetime stands out.
t = np.linspace(0, 10, 64)
row, column = np.mgrid[-1:1:64j, -1:1:64j]
cell = np.exp(-((2 * np.hypot(row, column)) ** 4))
truth = np.stack([2000 + 500 * row, 0.5 + 0.15 * column, 1000 + 500 * cell, 3 + 1.5 * cell])
frames = np.random.default_rng(0).normal(decay(t[:, None, None], *truth), 15).astype(np.int16)

popt, pcov = ap.curve_fit(
    decay,
    t,
    np.moveaxis(frames, 0, -1),
    p0=[2000, 0.5, 1000, 3],  # It also says which component comes first.
    bounds=([0, 0.05, 0, 0.05], [1e4, 20, 1e4, 20]),
    rng=0,
)
maps = np.moveaxis(popt, -1, 0)
errors = np.sqrt(np.einsum("rcii->irc", pcov))

in_order = maps[1] < maps[3]
print(f"The fast component is first in {in_order.sum():,} of {in_order.size:,} pixels.")
print(f"{np.mean(abs(maps - truth) < errors):.0%} of the estimates are within one error bar.")
assert in_order.all()

figure, axes = plt.subplots(2, 4, figsize=(13, 5.5), layout="constrained")
titles = NAMES + [f"error of {name}" for name in NAMES]
for ax, image, title in zip(axes.flat, [*maps, *errors], titles, strict=True):
    figure.colorbar(ax.imshow(image), ax=ax)
    ax.set(title=title, xticks=[], yticks=[])
figure.savefig("image_stack.png")
print("The maps are in image_stack.png.")
