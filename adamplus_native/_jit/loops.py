"""Rolls long sums over data back into loops.

Terms with one formula become one term, whose constants and data are columns. Its stencil is then
built once, and the machine runs it with the data in its lanes, however few the seeds.
"""

import numpy as np

from _adamplus_native.compiler import Graph, find_chains, formulas
from _adamplus_native.machine import Op

from .._typing import Floats, Indices

SHORTEST_LOOP = 128  # Fewer terms fill too little of the machine's lanes.

# Constants, or else places in a problem's row of data.
Column = Floats | Indices


def roll_sums(graph: Graph, outputs: list[int]) -> list[Column]:
    """Redirect each long sum to its loops. Returns what the COLUMN nodes stand for."""
    sums = [chain for chain in find_chains(graph, outputs, SHORTEST_LOOP) if chain[1] == Op.ADD]
    if not sums:
        return []
    roller, kinds = _Roller(graph), formulas(graph)
    for end, _, terms in sums:
        _, kind, counts = np.unique(kinds[terms], return_inverse=True, return_counts=True)
        groups = [terms[kind == k] for k in np.flatnonzero(counts >= SHORTEST_LOOP)]
        if groups:
            loops = [
                graph.apply(Op.TOTAL, roller.roll(group), value=len(group)) for group in groups
            ]
            parts = np.concatenate([loops, terms[counts[kind] < SHORTEST_LOOP]])
            graph.redirect(end, graph.accumulate(Op.ADD, parts)[-1])
    return roller.columns


class _Roller:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.nodes = graph, graph.view()
        self.columns: list[Column] = []
        self.rolled: dict[bytes, int] = {}

    def roll(self, terms: Indices) -> int:
        """One node for nodes that share a formula. A formula may be too deep for recursion."""
        pending = [root := terms.astype(np.intc).tobytes()]
        while pending:
            if pending[-1] in self.rolled:
                pending.pop()
                continue
            alike = np.frombuffer(pending[-1], np.intc)
            if (alike == alike[0]).all():
                self.rolled[pending[-1]] = int(alike[0])
                continue
            first = self.nodes[alike[0]]
            arity = np.count_nonzero(first["operands"] >= 0)
            operands = [self.nodes["operands"][alike, k].tobytes() for k in range(arity)]
            if missing := [key for key in operands if key not in self.rolled]:
                pending += missing
            elif operands:
                rolled = [self.rolled[key] for key in operands]
                self.rolled[pending[-1]] = self.graph.apply(
                    first["op"], *rolled, value=first["value"]
                )
            else:
                values = self.nodes["value"][alike]
                self.rolled[pending[-1]] = self.graph.apply(Op.COLUMN, value=len(self.columns))
                self.columns.append(
                    values if first["op"] == Op.CONSTANT else values.astype(np.intp)
                )
        return self.rolled[root]
