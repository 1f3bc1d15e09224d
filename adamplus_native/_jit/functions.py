"""How NumPy's functions on whole arrays are recorded. The others run on arrays of objects."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from _adamplus_native.machine import Op

from .tape import Tape
from .traced import FUNCTIONS, UFUNC_METHODS, Traced, apply, lift, on_objects, wrap

Recorder = Callable[..., Any]


def _records(*functions: Any) -> Callable[[Recorder], Recorder]:
    def register(recorder: Recorder) -> Recorder:
        FUNCTIONS.update(dict.fromkeys(functions, recorder))
        return recorder

    return register


# Functions that only move entries about run on the node numbers. Some pad with 0, the node of 0.0.


def _rearrange(function: Recorder, tape: Tape, array: Any, *args: Any, **options: Any) -> Any:
    array = lift(tape, array)
    moved = function(np.asarray(array.nodes), *args, **options)
    return [array.like(part) for part in moved] if isinstance(moved, list) else array.like(moved)


def _gather(function: Recorder, tape: Tape, arrays: Any, *args: Any, **options: Any) -> Any:
    parts = [lift(tape, array) for array in arrays]
    options.pop("dtype", None)
    nodes = function([part.nodes for part in parts], *args, **options)
    return wrap(tape, nodes, all(part.is_boolean for part in parts))


def _reduce(
    ufunc: np.ufunc, tape: Tape, a: Any, axis: Any = None, dtype: Any = None, **options: Any
) -> Any:
    return UFUNC_METHODS["reduce"](tape, ufunc, a, axis, **options)


def _accumulate(ufunc: np.ufunc, tape: Tape, a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return ufunc.accumulate(a.ravel() if axis is None else a, axis or 0)


def _filled(value: Any, tape: Tape, like: Any, dtype: Any = None, shape: Any = None) -> Any:
    """`like` is an array, or for `np.zeros(n, like=x)` a shape."""
    if shape is None:
        shape = like.shape if isinstance(like, Traced) else like
    dtype = getattr(like, "dtype", float) if dtype is None else dtype
    return np.broadcast_to(lift(tape, value), shape).astype(dtype)


for _recorder, _firsts in {
    _rearrange: (
        *(np.array_split, np.atleast_1d, np.atleast_2d, np.broadcast_to, np.copy, np.delete),
        *(np.diag, np.diagonal, np.expand_dims, np.flip, np.fliplr, np.flipud, np.moveaxis),
        *(np.ravel, np.repeat, np.reshape, np.roll, np.split, np.squeeze, np.swapaxes, np.take),
        *(np.tile, np.transpose, np.tril, np.triu),
    ),
    _gather: (np.column_stack, np.concatenate, np.dstack, np.hstack, np.stack, np.vstack),
}.items():
    FUNCTIONS.update({first: functools.partial(_recorder, first) for first in _firsts})

_VARIANTS: dict[Recorder, tuple[Recorder, object]] = {
    np.sum: (_reduce, np.add),
    np.prod: (_reduce, np.multiply),
    np.min: (_reduce, np.minimum),
    np.amin: (_reduce, np.minimum),
    np.max: (_reduce, np.maximum),
    np.amax: (_reduce, np.maximum),
    np.nanmin: (_reduce, np.fmin),
    np.nanmax: (_reduce, np.fmax),
    np.all: (_reduce, np.logical_and),
    np.any: (_reduce, np.logical_or),
    np.cumsum: (_accumulate, np.add),
    np.cumprod: (_accumulate, np.multiply),
    np.zeros: (_filled, 0),
    np.zeros_like: (_filled, 0),
    np.empty: (_filled, 0),
    np.empty_like: (_filled, 0),
    np.ones: (_filled, 1),
    np.ones_like: (_filled, 1),
}
for _function, (_variant, _first) in _VARIANTS.items():
    FUNCTIONS[_function] = functools.partial(_variant, _first)

FUNCTIONS.update(
    {
        np.shape: lambda tape, a: a.shape,
        np.ndim: lambda tape, a: a.ndim,
        np.size: lambda tape, a, axis=None: np.size(a.nodes, axis),
        np.real: lambda tape, a: a,
        np.append: lambda tape, a, values, axis=None: np.concatenate([lift(tape, a), values], axis),
        np.outer: lambda tape, a, b: np.multiply.outer(np.ravel(a), np.ravel(b)),
        np.vdot: lambda tape, a, b: np.ravel(a) @ np.ravel(b),
        np.count_nonzero: lambda tape, a, axis=None: np.sum(a != 0, axis),
        np.ptp: lambda tape, a, axis=None: np.max(a, axis) - np.min(a, axis),
        np.sinc: lambda tape, a: np.where(a == 0, 1, np.sin(np.pi * a) / (np.pi * a)),
        np.std: lambda tape, *args, **options: np.sqrt(np.var(*args, **options)),
        np.nansum: lambda tape, a, *args, **options: np.sum(a, *args, where=a == a, **options),
        np.nanmean: lambda tape, a, *args, **options: np.mean(a, *args, where=a == a, **options),
    }
)


@_records(np.full, np.full_like)
def _full(tape: Tape, like: Any, fill_value: Any, dtype: Any = None, **options: Any) -> Any:
    return _filled(fill_value, tape, like, dtype, options.get("shape"))


@_records(np.where)
def _where(tape: Tape, condition: Any, *choices: Any) -> Any:
    if not choices:
        condition.__index__()
    yes, no = (lift(tape, choice) for choice in choices)
    is_boolean = yes.is_boolean and no.is_boolean
    return apply(tape, Op.SELECT, condition, yes, no, is_boolean=is_boolean)


@_records(np.select)
def _select(tape: Tape, condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = _where(tape, condition, choice, default)
    return default


@_records(np.clip)
def _clip(tape: Tape, a: Any, a_min: Any = None, a_max: Any = None, **named: Any) -> Any:
    low, high = named.get("min", a_min), named.get("max", a_max)
    clipped = a if low is None else np.maximum(a, low)
    return np.minimum(clipped, math.inf if high is None else high, out=named.get("out"))


@_records(np.nan_to_num)
def _nan_to_num(
    tape: Tape, x: Any, copy: bool = True, nan: float = 0, posinf: Any = None, neginf: Any = None
) -> Any:
    high, low = np.nan_to_num([math.inf, -math.inf], posinf=posinf, neginf=neginf)
    return np.select([x != x, x == math.inf, x == -math.inf], [nan, high, low], x)


@_records(np.isclose)
def _is_close(tape: Tape, a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8) -> Any:
    return (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)


@_records(np.round, np.around)
def _round(tape: Tape, a: Any, decimals: int = 0) -> Any:
    factor = 10.0 ** abs(decimals)
    return np.rint(a * factor) / factor if decimals >= 0 else np.rint(a / factor) * factor


@_records(np.mean)
def _mean(tape: Tape, a: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Any:
    return np.sum(a, axis, **options) / _count(a, axis, **options)


@_records(np.var)
def _variance(
    tape: Tape, a: Any, axis: Any = None, *, ddof: int = 0, keepdims: bool = False
) -> Any:
    squares = (a - np.mean(a, axis, keepdims=True)) ** 2
    return np.sum(squares, axis, keepdims=keepdims) / (_count(a, axis, keepdims) - ddof)


def _count(a: Any, axis: Any, keepdims: bool = False, where: Any = True) -> Any:
    return np.sum(np.ones(a.shape, bool) & where, axis, keepdims=keepdims)


@_records(np.linalg.norm)
def _norm(tape: Tape, x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    if ord in (None, "fro"):
        return np.sqrt(np.sum(x**2, axis, keepdims=keepdims))
    if (x.ndim if axis is None else np.size(axis)) != 1:
        tape.refuse("jit records no matrix norm but Frobenius's", "write it with np.sum and np.max")
    if math.isinf(ord):
        return (np.max if ord > 0 else np.min)(abs(x), axis, keepdims=keepdims)
    total = np.sum(abs(x) ** ord if ord else x != 0, axis, keepdims=keepdims)
    return total ** (1 / ord) if ord else total


@_records(np.diff)
def _diff(tape: Tape, a: Any, n: int = 1, axis: int = -1, **ends: Any) -> Any:
    if ends:
        return on_objects(tape, np.diff, a, n, axis, **ends)
    a = a.swapaxes(axis, 0)
    for _ in range(n):
        a = a[1:] != a[:-1] if a.is_boolean else a[1:] - a[:-1]
    return a.swapaxes(axis, 0)


@_records(np.dot)
def _dot(tape: Tape, a: Any, b: Any) -> Any:
    a, b = lift(tape, a), lift(tape, b)
    if b.ndim > 2:
        return on_objects(tape, np.dot, a, b)
    return a @ b if a.ndim and b.ndim else a * b


@_records(np.einsum)
def _einsum(tape: Tape, subscripts: Any, *operands: Any, optimize: Any = False) -> Any:
    if not isinstance(subscripts, str) or "." in subscripts:
        return on_objects(tape, np.einsum, subscripts, *operands)
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    letters = sorted(set("".join(terms)))
    output = output if arrow else "".join(k for k in letters if inputs.count(k) == 1)
    letters = [*output, *(k for k in letters if k not in output)]
    result: Any = 1.0
    for i, (term, operand) in enumerate(zip(terms, operands, strict=True)):
        # One axis per letter. Each is summed as soon as no later operand has it.
        present = "".join(k for k in letters if k in term)
        nodes = np.einsum(f"{term}->{present}", lift(tape, operand).nodes)
        absent = [axis for axis, k in enumerate(letters) if k not in term]
        result = result * wrap(tape, np.expand_dims(nodes, absent))
        later = output + "".join(terms[i + 1 :])
        result = result.sum(
            tuple(letters.index(k) for k in present if k not in later), keepdims=True
        )
    return result.reshape(result.shape[: len(output)])


@_records(np.polyval)
def _polyval(tape: Tape, p: Any, x: Any) -> Any:
    x, (first, *others) = lift(tape, x), p
    return functools.reduce(lambda y, term: y * x + term, others, np.zeros_like(x) + first)


@_records(np.interp)
def _interp(tape: Tape, x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    knots: Any = lift(tape, xp) if _is_traced(xp) else np.asarray(xp, float)
    heights: Any = lift(tape, fp) if _is_traced(fp) else np.asarray(fp, float)
    x = lift(tape, x) if _is_traced(x) else np.asarray(x, float)
    with np.errstate(all="ignore"):  # A repeated knot is a step, and its piece is never chosen.
        slopes = np.diff(heights) / np.diff(knots)
    if isinstance(x, Traced) or isinstance(knots, Traced) or len(knots) < 2:
        start, height, slope = knots[0], heights[0], np.zeros(())
        for k in range(len(slopes)):
            past = x >= knots[k]
            start, height = np.where(past, knots[k], start), np.where(past, heights[k], height)
            slope = np.where(past, slopes[k], slope)
    else:
        piece = np.clip(np.searchsorted(knots, x, "right") - 1, 0, len(slopes) - 1)
        start, height, slope = knots[piece], heights[piece], slopes[piece]
    ends = [heights[0] if left is None else left, heights[-1] if right is None else right]
    outside = [x < knots[0], x > knots[-1], x == knots[-1]]
    return _select(tape, outside, [*ends, heights[-1]], slope * (x - start) + height)


def _is_traced(value: Any) -> bool:
    return isinstance(value, Traced) or np.asarray(value).dtype == object
