"""Finds the fx node that a pass was working on when it raised."""

import dis
import traceback
from collections.abc import Iterator
from itertools import pairwise
from types import FrameType

from torch.fx import Node
from torch.utils._pytree import tree_leaves

from oprig_workers.messages.clues import causes_of


def nodes_in_hand(failure: BaseException) -> Iterator[Node]:
    """Yields the likeliest first: those that the error holds, then the innermost function's."""
    for error in reversed(causes_of(failure)):
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        stops = dict(zip(frames, _instructions(error), strict=True))
        values = tree_leaves(error.args)[::-1]
        for frame in reversed(frames):
            if not frame.f_globals.get("__name__", "").startswith("oprig"):
                values += map(frame.f_locals.get, _current_names(frame, stops[frame]))
        yield from (value for value in values if isinstance(value, Node))


def _instructions(error: BaseException) -> Iterator[int]:
    """A frame has moved on since, through its handlers, but the traceback knows where it was."""
    entry = error.__traceback__
    while entry:
        yield entry.tb_lasti
        entry = entry.tb_next


def _current_names(frame: FrameType, at: int) -> list[str]:
    """Lists its arguments, and the variables of loops that it is in. Any other may be stale."""
    code = frame.f_code
    loops = [
        store.argval
        for loop, store in pairwise(dis.get_instructions(code))
        if loop.opname == "FOR_ITER" and loop.offset < at < loop.argval
        if store.opname in ("STORE_FAST", "STORE_DEREF")
    ]
    return [*code.co_varnames[: code.co_argcount], *loops]
