"""An error collects clues on its way up, from which a diagnosis later names the layer."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")


@contextmanager
def leaving(clue: object) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        vars(error).setdefault("clues", []).append(clue)
        raise


def causes_of(error: BaseException) -> list[BaseException]:
    """Lists the error and all that led to it, the latest first."""
    chain = [error]
    while (earlier := chain[-1].__cause__ or chain[-1].__context__) and earlier not in chain:
        chain.append(earlier)
    return chain


def clue_in(error: BaseException, kind: type[T]) -> T | None:
    """Returns the clue of this kind that was left nearest to where the error began."""
    clues = (clue for one in reversed(causes_of(error)) for clue in vars(one).get("clues", ()))
    return next((clue for clue in clues if isinstance(clue, kind)), None)
