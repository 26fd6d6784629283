"""The errors that are meant for users: the command line prints them without a traceback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

__all__ = ["BattleError", "Refusal", "nearest", "needs_extra", "printable", "refuse_if"]


class Refusal(ValueError):
    """Something was not done. The message names the cause and the way on."""


class BattleError(Refusal):
    """A battle cannot be played. The message holds its seed and the env's own traceback."""


def refuse_if(problems: Iterable[str], heading: str, way_on: str = "") -> None:
    """Refuse with every problem listed at once, if there are any."""
    if lines := [f"  - {problem}" for problem in problems]:
        raise Refusal("\n".join([f"{heading}:", *lines, way_on]).rstrip())


def nearest(name: str, known: Iterable[str]) -> str:
    """A hint to put after a message about an unknown name."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    matches = get_close_matches(name[:100].lower(), by_lower_case, n=1, cutoff=0)
    return f"; did you mean {by_lower_case[matches[0]]!r}?" if matches else ""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Name the optional extra to install when an import inside fails."""
    try:
        yield
    except ImportError as error:
        raise Refusal(
            f'{error}. Install the extra with `pip install ".[{extra}]"` in the royalelearn folder.'
        ) from error


def printable(text: str) -> str:
    """Names come from files that anyone may have made, and must not steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)
