"""Pictures of rules as filters."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from .. import filters
from .._rule import Adam
from ._canvas import Axes, axes

# Decibels. A zero on the unit circle would otherwise pull the axis down to rounding.
_LOWEST_GAIN = -100


def impulse_response(
    *rules: Adam,
    length: int = 83,
    at: int = 2,
    labels: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Each rule's steps after a gradient of 1 at step `at`. No rule means `Adam()`."""
    rules = rules or (Adam(),)
    responses = [filters.impulse_response(rule, length, at) for rule in rules]
    names = _names(rules, labels)
    ax = axes(ax)
    for steps, name in zip(responses, names, strict=True):
        for row in np.atleast_2d(steps):
            ax.plot(row, marker="o", markersize=4, markevery=[np.abs(row).argmax()], label=name)
    ax.set(xlabel="step", ylabel="response to a unit impulse")
    _finish(ax)
    return ax


def frequency_response(
    *rules: Adam, labels: Sequence[str] | None = None, ax: Axes | None = None
) -> Axes:
    """The gain of each rule's two filters. No rule means `Adam()`."""
    rules = rules or (Adam(),)
    poles = [np.roots(a) for rule in rules for _, a in filters.transfer_function(rule)]
    lowest_corner = 1 - np.abs(np.concatenate(poles)).max()
    frequencies = np.geomspace(lowest_corner / 10, np.pi, 1000)
    gains = np.abs([filters.frequency_response(rule, frequencies)[1:] for rule in rules])
    first, second = 20 * np.log10(np.maximum(gains, np.finfo(float).tiny)).swapaxes(0, 1)
    names = _names(rules, labels)
    shared = bool(np.all(second == second[0]))
    ax = axes(ax)
    for momentum, scale, name in zip(first, second, names, strict=True):
        (line,) = ax.semilogx(frequencies, momentum, label=name)
        if not shared:
            ax.semilogx(frequencies, scale, "--", color=line.get_color(), linewidth=1)
    common = np.where(shared, second[0], np.nan)  # If each has its own, this is only the key.
    ax.plot(frequencies, common, "--", color="0.4", linewidth=1, label="second moment")
    if ax.get_ylim()[0] < _LOWEST_GAIN < first.max():
        ax.set_ylim(_LOWEST_GAIN, max(first.max(), 0) + 5)
    ax.set(xlabel="frequency (radians per step)", ylabel="gain (dB)")
    _finish(ax)
    return ax


def _finish(ax: Axes) -> None:
    ax.margins(x=0)
    ax.grid(alpha=0.25)
    ax.legend(frameon=False)


def _names(rules: Sequence[Adam], labels: Sequence[str] | None) -> list[str]:
    """The labels, or the settings in which the rules differ."""
    if labels is not None:
        if len(labels) != len(rules):
            raise ValueError(f"labels must name each of the {len(rules)} rules, got {labels!r}")
        return list(labels)
    fields = [field.name for field in dataclasses.fields(Adam)]
    differing = [name for name in fields if len({getattr(rule, name) for rule in rules}) > 1]
    return [", ".join(_setting(rule, name) for name in differing) or "Adam" for rule in rules]


def _setting(rule: Adam, name: str) -> str:
    if name != "momentum_filter":
        return f"{name}={getattr(rule, name)!r}"
    (b, a), _ = filters.transfer_function(rule)
    delay = b @ np.arange(len(b)) / b.sum() - a @ np.arange(len(a)) / a.sum()
    return f"order {max(len(b), len(a)) - 1}, delay {delay:.3g}"
