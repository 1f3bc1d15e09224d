"""What follows the descent."""

from .course import Course
from .crew import Crew
from .finalists import Anchor, Finalists
from .seeds import Seeds


def finish(crew: Crew, course: Course, seeds: Seeds, finalists: Finalists, anchor: Anchor) -> None:
    """Improve the `finalists` in place, so that an exception loses nothing."""
    finalists.polish(crew, with_anchor=anchor.given)
