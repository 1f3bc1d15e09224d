"""How recording refuses: with the user's line, the cause and the remedy."""

import linecache
import traceback
from collections.abc import Iterable
from types import FrameType
from typing import Any

_LIBRARIES = {"adamplus_native", "numpy", "scipy", "pandas"}

PLAIN = "drop `jit`, and pass `vectorized=True` if the function can take many points at once"


class TraceError(Exception):
    """A function cannot be recorded by `jit`."""


def refusal(cause: str, remedy: str, error: BaseException | None = None) -> TraceError:
    """An error that names the user's line: where `error` was raised, or the one now running."""
    if error is None:
        return TraceError(f"{cause}{_user_line(traceback.walk_stack(None))}\nInstead, {remedy}.")
    frames = reversed(list(traceback.walk_tb(error.__traceback__)))
    return TraceError(f"{cause}{_user_line(frames)}\nInstead, {remedy}.")


def is_users(names: dict[str, Any]) -> bool:
    """Whether these are the globals of the user's own code."""
    return str(names.get("__name__")).partition(".")[0].lstrip("_") not in _LIBRARIES


def _user_line(frames: Iterable[tuple[FrameType, int]]) -> str:
    for frame, number in frames:
        module = frame.f_globals.get("__name__")
        if module == "adamplus_native._jit.recording" and frame.f_code.co_name == "record":
            break  # The frames beyond are those that started the search.
        if is_users(frame.f_globals):
            file = frame.f_code.co_filename
            line = linecache.getline(file, number).strip()
            return f'\n  File "{file}", line {number}, in {frame.f_code.co_name}\n    {line}'
    return ""
