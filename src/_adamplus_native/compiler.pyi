from collections.abc import Container
from typing import Any, NamedTuple, final

import numpy as np
from numpy.typing import NDArray

_Indices = NDArray[np.intp]
_Nodes = int | _Indices

MOST_NODES: int

class GraphTooLarge(Exception): ...

@final
class Graph:
    def __init__(self, nodes: NDArray[np.void] | None = ...) -> None: ...
    @property
    def size(self) -> int: ...
    def view(self) -> NDArray[np.void]: ...
    def constant(self, value: float) -> int: ...
    def constant_value(self, n: int) -> float | None: ...
    def leaves(self, op: int, values: NDArray[Any]) -> _Indices: ...
    def apply(
        self, op: int, a: _Nodes = ..., b: _Nodes = ..., c: _Nodes = ..., *, value: float = ...
    ) -> Any: ...
    def accumulate(self, op: int, terms: _Indices) -> _Indices: ...
    def redirect(self, n: int, replacement: int) -> None: ...

def join(graph: Graph, condition: int, yes: int, no: int) -> int: ...
def find_chains(
    graph: Graph, outputs: list[int], shortest: int
) -> list[tuple[int, int, _Indices]]: ...
def regroup_chains(graph: Graph, outputs: list[int]) -> None: ...
def formulas(graph: Graph) -> NDArray[np.uint64]: ...
def simplify(graph: Graph, outputs: list[int]) -> tuple[Graph, list[int]]: ...

@final
class Square: ...

def find_squares(
    graph: Graph, output: int, negative_columns: Container[int]
) -> list[Square] | None: ...
def gram_size(squares: list[Square]) -> int: ...
def gram_entries(
    graph: Graph, squares: list[Square], n_parameters: int
) -> tuple[list[int], list[int]]: ...

@final
class Stencil:
    def __init__(self, graph: Graph, n_parameters: int) -> None: ...
    def expand(
        self, outputs: list[int], fault: int, squares: list[Square]
    ) -> tuple[NDArray[np.intc], int]: ...

class Code(NamedTuple):
    instructions: NDArray[np.intc]
    scalars: NDArray[np.float64]
    n_rows: int
    inputs: list[int]
    loops: list[Loop]

class Loop(NamedTuple):
    start: int
    length: int
    body: Code
    sources: list[int]
    places: list[int]
    targets: list[int]

def schedule(
    graph: Graph,
    outputs: list[int],
    rows: list[int],
    n_parameters: int,
    first_free: int,
    data: list[int],
) -> Code: ...
