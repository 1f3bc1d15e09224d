"""Runs a function on traced values, once for each path through its branches."""

from collections.abc import Callable
from dataclasses import dataclass

from _adamplus_native.compiler import GraphTooLarge, join

from .errors import PLAIN, refusal
from .tape import Tape


@dataclass
class Outcome:
    values: list[int] | None  # nodes; None where every path raises
    fault: int  # a node: 0, or the number of the error that the function raises, counted from 1


def record(tape: Tape, run: Callable[[], list[int]], errors: list[Exception]) -> Outcome:
    """Join the nodes that `run` returns on each path. What paths raise is added to `errors`."""
    waiting: list[tuple[int, Outcome | None]] = []  # each open branch, and its true side once known
    while True:
        tape.path, tape.script = {}, [yes is None for _, yes in waiting]
        try:
            outcome = Outcome(run(), tape.graph.constant(0))
        except (GraphTooLarge, MemoryError):
            raise
        except Exception as error:
            outcome = Outcome(None, tape.graph.constant(_error_number(error, errors)))
        if tape.refused:
            raise tape.refused
        conditions = list(tape.path)
        if conditions[: len(waiting)] != [condition for condition, _ in waiting]:
            raise refusal(
                "the function did not do the same each time that it ran",
                f"keep random numbers and other changing state out of it, or {PLAIN}",
            )
        waiting += [(condition, None) for condition in conditions[len(waiting) :]]
        while waiting and (yes := waiting[-1][1]):
            outcome = _join(tape, waiting.pop()[0], yes, outcome)
        if not waiting:
            return outcome
        waiting[-1] = waiting[-1][0], outcome


def _error_number(error: Exception, errors: list[Exception]) -> int:
    """Paths that raise alike share a number, so that their tests join."""
    known = [repr(other) for other in errors]
    if repr(error) in known:
        return known.index(repr(error)) + 1
    errors.append(error)
    return len(errors)


def _join(tape: Tape, condition: int, yes: Outcome, no: Outcome) -> Outcome:
    fault = join(tape.graph, condition, yes.fault, no.fault)
    if yes.values is None or no.values is None:
        return Outcome(yes.values or no.values, fault)
    pairs = zip(yes.values, no.values, strict=True)
    return Outcome([join(tape.graph, condition, a, b) for a, b in pairs], fault)
