"""The errors that are meant for users: the command line prints them without a traceback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

from royalelearn import advice

__all__ = ["BattleError", "Refusal", "nearest", "needs_extra", "printable", "refuse_if"]


class Refusal(ValueError):
    """Something was not done. The message names the cause and the way on."""


class BattleError(Refusal):
    """A battle cannot be played. The message holds its seed and the env's own traceback."""


_MOST_LISTED = 12
_NEAR_MISS = 0.75
"""How alike two names must be, by difflib's measure, for one to be a slip for the other."""


def refuse_if(problems: Iterable[str], heading: str, way_on: str = "") -> None:
    """Refuse with the problems listed at once, if there are any."""
    lines = [f"  - {problem}" for problem in problems]
    if len(lines) > _MOST_LISTED:
        lines[_MOST_LISTED:] = [f"  and {len(lines) - _MOST_LISTED} more"]
    if lines:
        raise Refusal("\n".join([f"{heading}:", *lines, way_on]).rstrip())


def nearest(name: str, known: Iterable[str]) -> str:
    """A hint to put after an unknown name: a near miss, or else all names if there are few."""
    names = list(known)
    # A dotted name is also known by its last part, since people leave out or mistake the section.
    spellings = {each.rpartition(".")[2].lower(): each for each in names}
    spellings |= {each.lower(): each for each in names}
    typed = name[:100].lower()
    for match in get_close_matches(typed, spellings, 1, _NEAR_MISS) or get_close_matches(
        typed.rpartition(".")[2], spellings, 1, _NEAR_MISS
    ):
        return f"; did you mean {spellings[match]!r}?"
    return f"; there are {', '.join(names)}" if 0 < len(names) <= _MOST_LISTED else ""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Name the optional extra to install when an import inside fails."""
    try:
        yield
    except ImportError as error:
        raise Refusal(f"{error}. Install the extra with {advice.install(extra)}.") from error


def printable(text: str) -> str:
    """Names come from files that anyone may have made, and must not steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)
