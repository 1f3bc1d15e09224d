"""The values that a function sees while it is recorded.

They wrap node numbers, so NumPy does the indexing and broadcasting and nodes are made in bulk.
Subclassing ndarray would let `np.asarray` hand those numbers to the user.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from _adamplus_native.machine import Op

from .errors import PLAIN
from .tape import Tape

Nodes = Any  # an int, or an intp array of one dimension or more

# Filled by the modules that say how each is recorded.
UFUNC_METHODS: dict[str, Callable[..., Any]] = {}
FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {}

_METHODS = {
    *("all", "any", "argmax", "argmin", "argsort", "clip", "cumprod", "cumsum", "diagonal", "dot"),
    *("max", "mean", "min", "prod", "ravel", "repeat", "round", "squeeze", "std", "sum"),
    *("swapaxes", "take", "trace", "var"),
}


def _operator(ufunc: np.ufunc, reflected: bool = False) -> Callable[..., Any]:
    def method(self: "Traced", *other: Any) -> Any:
        inputs = (*other, self) if reflected else (self, *other)
        return UFUNC_METHODS["__call__"](self.tape, ufunc, *inputs)

    return method


def _operators(ufunc: np.ufunc) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _operator(ufunc), _operator(ufunc, reflected=True)


def _in_place(ufunc: np.ufunc) -> Callable[..., Any]:
    return lambda self, other: self.__array_ufunc__(ufunc, "__call__", self, other, out=(self,))


class Traced:
    """A number. It is no sequence, so `np.array([x[0], x[1]])` holds it as an object."""

    __slots__ = ("is_boolean", "nodes", "tape")
    __array_priority__ = __pandas_priority__ = 10_000  # above theirs, so that they defer

    def __init__(self, tape: Tape, nodes: Nodes, is_boolean: bool = False) -> None:
        self.tape, self.nodes, self.is_boolean = tape, nodes, is_boolean

    __add__, __radd__ = _operators(np.add)
    __sub__, __rsub__ = _operators(np.subtract)
    __mul__, __rmul__ = _operators(np.multiply)
    __truediv__, __rtruediv__ = _operators(np.divide)
    __floordiv__, __rfloordiv__ = _operators(np.floor_divide)
    __mod__, __rmod__ = _operators(np.remainder)
    __divmod__, __rdivmod__ = _operators(np.divmod)
    __pow__, __rpow__ = _operators(np.power)
    __matmul__, __rmatmul__ = _operators(np.matmul)
    __and__, __rand__ = _operators(np.bitwise_and)
    __or__, __ror__ = _operators(np.bitwise_or)
    __xor__, __rxor__ = _operators(np.bitwise_xor)
    __lt__, __gt__ = _operators(np.less)
    __le__, __ge__ = _operators(np.less_equal)
    __eq__, __ne__ = _operator(np.equal), _operator(np.not_equal)
    __neg__, __pos__ = _operator(np.negative), _operator(np.positive)
    __abs__, __invert__ = _operator(np.absolute), _operator(np.invert)
    __floor__, __ceil__, __trunc__ = _operator(np.floor), _operator(np.ceil), _operator(np.trunc)

    def __round__(self, ndigits: int = 0) -> Any:
        return self.round(ndigits)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        out = options.pop("out", [None])[0]
        options.pop("dtype", None)
        if ufunc is np.power and inputs[-1] is self.tape.refused_index:
            # In NumPy 2.0, `array ** value` first tries whether the value is an int.
            self.tape.refused = self.tape.refused_index = None
        if method not in UFUNC_METHODS:
            self.tape.refuse(f"jit cannot record `{ufunc.__name__}.{method}`", "use a Python loop")
        if method == "__call__" and "where" in options:
            written = options.pop("where")
            result = np.where(written, ufunc(*inputs, **options), np.nan if out is None else out)
        else:
            result = UFUNC_METHODS[method](self.tape, ufunc, *inputs, **options)
        if isinstance(out, TracedArray) or (isinstance(out, np.ndarray) and out.dtype == object):
            out[...] = result
            return out
        # Floats cannot hold the result, but `total += x` goes on with what is returned here.
        return result if out is None else np.copy(np.broadcast_to(result, out.shape))

    def __array_function__(
        self, function: Callable[..., Any], types: object, args: Any, options: dict[str, Any]
    ) -> Any:
        if function in FUNCTIONS:
            return FUNCTIONS[function](self.tape, *args, **options)
        return on_objects(self.tape, function, *args, **options)

    def __getattr__(self, name: str) -> Any:
        """The methods of an array, and `sin` and the like, by which NumPy works on objects."""
        if name in _METHODS or isinstance(vars(np).get(name), np.ufunc):
            return functools.partial(getattr(np, name), self)
        raise AttributeError(f"a value that jit records has no attribute {name!r}")

    def __bool__(self) -> bool:
        return self.tape.decide(np.asarray(self.nodes).item() if self.ndim else self.nodes)

    def __float__(self) -> NoReturn:
        self.tape.refuse(
            "jit cannot turn a value that depends on x into a plain float",
            "use np.sin for math.sin and np.logaddexp.reduce for logsumexp, leave out float(), and "
            "store only into arrays that the function makes, such as np.zeros(n, like=x)",
        )

    def __index__(self) -> NoReturn:
        if not self.tape.refused:
            self.tape.refused_index = self
        self.tape.refuse(
            "jit cannot turn a value that depends on x into an int, an index or a loop's length",
            "round with np.floor or np.rint, look up with np.interp or np.select, and loop a fixed "
            "number of times",
        )

    def __hash__(self) -> NoReturn:
        self.tape.refuse(
            "jit cannot use a value that depends on x as a key",
            "look up with np.interp or np.select",
        )

    def __repr__(self) -> str:
        return f"<traced array of shape {self.shape}>" if self.ndim else "<traced number>"

    def __format__(self, specification: str) -> str:
        return repr(self)

    def __deepcopy__(self, memo: object = None) -> "Traced":
        return self.like(np.array(self.nodes))

    copy = __copy__ = __deepcopy__

    def like(self, nodes: Nodes) -> "Traced":
        return wrap(self.tape, nodes, self.is_boolean)

    @property
    def shape(self) -> tuple[int, ...]:
        return getattr(self.nodes, "shape", ())

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        # `np.mean` of a list casts its result to this, so for one number it must be `object`.
        return np.dtype(bool if self.is_boolean else float if self.ndim else object)

    @property
    def real(self) -> "Traced":
        return self

    @property
    def T(self) -> "Traced":
        return self.transpose()

    def transpose(self, *axes: Any) -> "Traced":
        return self.like(np.asarray(self.nodes).transpose(*axes))

    def reshape(self, *shape: Any, **options: Any) -> "Traced":
        return self.like(np.asarray(self.nodes).reshape(*shape, **options))

    def flatten(self, order: Any = "C") -> "Traced":
        return self.like(np.asarray(self.nodes).flatten(order))

    def item(self, *index: Any) -> "Traced":
        return self.like(np.asarray(self.nodes).item(*index))

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        kind = np.dtype(dtype).kind
        if kind == "b":
            return self != 0
        number = wrap(self.tape, np.array(self.nodes))
        return np.trunc(number) if kind in "iu" and not self.is_boolean else number


class TracedArray(Traced):
    __slots__ = ()

    __iadd__, __isub__ = _in_place(np.add), _in_place(np.subtract)
    __imul__, __itruediv__ = _in_place(np.multiply), _in_place(np.divide)
    __ifloordiv__, __imod__ = _in_place(np.floor_divide), _in_place(np.remainder)
    __iand__, __ior__ = _in_place(np.bitwise_and), _in_place(np.bitwise_or)
    __ipow__ = _in_place(np.power)

    def __len__(self) -> int:
        return len(self.nodes)

    def __iter__(self) -> Iterator[Traced]:
        return (self.like(self.nodes[i]) for i in range(len(self)))

    def __getitem__(self, index: Any) -> Traced:
        return wrap(self.tape, self.nodes[index], self.is_boolean)

    def __setitem__(self, index: Any, value: Any) -> None:
        if isinstance(index, Traced) and index.is_boolean and np.ndim(value) == 0:
            mask = index.reshape(index.shape + (1,) * (self.ndim - index.ndim))
            index, value = ..., np.where(mask, value, self)
        self.nodes[index] = lift(self.tape, value).nodes

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[np.object_]:
        if dtype is not None and np.dtype(dtype).kind in "fc":
            self.__float__()
        numbers = (self.like(node) for node in self.nodes.ravel().tolist())
        return np.fromiter(numbers, object, self.size).reshape(self.shape)

    def __index__(self) -> NoReturn:
        if self.is_boolean:
            self.tape.refuse(
                "jit cannot record indexing by a mask that depends on x, as the result's length "
                "would too",
                "write np.where(mask, values, 0)",
            )
        super().__index__()

    def tolist(self) -> Any:
        return np.asarray(self).tolist()

    def fill(self, value: Any) -> None:
        self[...] = value


def wrap(tape: Tape, nodes: Nodes, is_boolean: bool = False) -> Traced:
    if type(nodes) is not int:
        if nodes.ndim:
            return TracedArray(tape, nodes, is_boolean)
        nodes = int(nodes)
    return Traced(tape, nodes, is_boolean)


def lift(tape: Tape, value: Any) -> Traced:
    """Any real number or array, as a traced one."""
    if isinstance(value, Traced):
        if value.tape is not tape:
            tape.refuse(
                "the function used a value that it kept from an earlier recording",
                f"keep no results between calls, or {PLAIN}",
            )
        return value
    if isinstance(value, (float, int)):
        return Traced(tape, tape.graph.constant(value), isinstance(value, bool))
    array = np.asarray(value.toarray() if hasattr(value, "toarray") else value)
    if array.dtype.kind in "fiub":
        return wrap(tape, tape.graph.leaves(Op.CONSTANT, array), array.dtype.kind == "b")
    if array.dtype.kind == "c":
        tape.refuse("jit cannot record complex numbers", "work on real and imaginary parts")
    items = [lift(tape, item if isinstance(item, Traced) else float(item)) for item in array.flat]
    nodes = np.array([item.nodes for item in items], np.intp).reshape(array.shape)
    return wrap(tape, nodes, all(item.is_boolean for item in items))


def apply(tape: Tape, op: Op, *inputs: Any, value: int = 0, is_boolean: bool = False) -> Traced:
    """One operation of the graph, elementwise."""
    nodes = [lift(tape, operand).nodes for operand in inputs]
    return wrap(tape, tape.graph.apply(op, *nodes, value=value), is_boolean)


def on_objects(tape: Tape, function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Let NumPy run its own code on arrays of traced numbers: slow to record, but general."""

    def objects(value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return type(value)(map(objects, value))
        return np.asarray(value, object) if isinstance(value, Traced) else value

    def traced(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(traced, value))
        is_objects = isinstance(value, np.ndarray) and value.dtype == object
        return lift(tape, value) if is_objects else value

    try:
        return traced(function(*objects(args), **{k: objects(v) for k, v in options.items()}))
    except TypeError:
        tape.refuse(
            f"jit cannot record `{function.__module__}.{function.__name__}`",
            f"write it with simpler functions, or {PLAIN}",
        )
