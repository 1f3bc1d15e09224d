from typing import Any, final

import numpy as np
from numpy.typing import NDArray

_Reals = NDArray[np.floating[Any]]
_Ints = NDArray[np.int32]

ROW_MULTIPLE: int

@final
class Rows:
    def __init__(self, indptr: NDArray[Any], indices: NDArray[Any], data: _Reals) -> None: ...

def multiply(x: Rows, matrix: _Reals, out: _Reals, first: int, last: int) -> None: ...
def add_transposed(x: Rows, matrix: _Reals, out: _Reals, first: int, last: int) -> None: ...
def descend(
    factor: _Reals,
    target: _Reals,
    gram: _Reals,
    floor: float,
    sweeps: int,
    tolerance: float,
    first: int,
    last: int,
) -> None: ...
def infer(
    x: Rows,
    topics: _Reals,
    prior: _Reals,
    iterations: int,
    tolerance: float,
    weights: _Reals,
    likelihood: _Reals,
    first: int,
    last: int,
) -> None: ...
def add_left_out(
    x: Rows,
    topics: _Reals,
    prior: _Reals,
    weights: _Reals,
    likelihood: _Reals,
    sums: _Reals,
    first: int,
    last: int,
) -> None: ...
def smooth(sums: _Reals, topics: _Reals, prior: _Reals) -> _Reals: ...
def sample(
    tokens: Rows,
    topics: _Reals,
    prior: _Reals,
    sweeps: int,
    seed: int,
    weights: _Reals,
    assigned: _Ints,
    likelihood: _Reals,
    first: int,
    last: int,
) -> None: ...
def subtract_at(sums: _Reals, tokens: Rows, assigned: _Ints) -> None: ...
def add_moments(columns: _Ints, values: _Reals, moments: _Reals) -> None: ...
def add_dense_moments(rows: _Reals, moments: _Reals) -> None: ...
def standardize(columns: _Ints, values: _Reals, shift: _Reals, scale: _Reals) -> _Reals: ...
def start_gradient(
    gradient: _Reals, slopes: _Reals, alpha: float, penalties: _Reals, offset: _Reals
) -> float: ...
