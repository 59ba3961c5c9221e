"""Places the parts of a program in the banks of a board's memory."""

from collections.abc import Sequence
from itertools import product

from oprig.job.boards import Board, MemoryKind
from oprig.protocol.programs import MemoryPart, MemoryUse

PROGRAM, PLANNED, SCRATCH, FAST_SCRATCH = "program", "planned buffers", "scratch", "fast scratch"
ARENA, TABLES, OWN_IO = "tensor arena", "interpreter's tables", "inputs and outputs"
METHOD_TABLES, OTHER_METHODS = "ExecuTorch's tables", "memory of other methods"
IN_ARENA = (ARENA, TABLES, SCRATCH)
"""These are one allocation, and so lie in one bank."""
FIXED_ARENA = "the firmware's arena"
COUNTING = 2


def place(parts: Sequence[MemoryPart], board: Board | None) -> MemoryUse:
    """Sets each part's `bank`, for the placement that comes nearest to fitting."""
    use = MemoryUse(parts=[part.model_copy() for part in parts], counting=COUNTING)
    if board is None:
        return use
    use.board = board.name
    rams: dict[MemoryKind, list[int]] = {"sram": list(board.sram_banks), "dram": [board.dram_bytes]}
    rams["sram"][0] = max(0, rams["sram"][0] - board.firmware.sram_bytes)
    for memory, sizes in rams.items():
        own = [part for part in use.parts if part.memory == memory]
        use.capacity[memory], use.left[memory] = _in_ram(own, sizes, board.firmware.arena_bytes)
    if board.flash_bytes is not None:
        room, size = max(0, board.flash_bytes - board.firmware.flash_bytes), use.used("flash")
        if size > room < board.external_flash_bytes:
            room = board.external_flash_bytes
            for part in use.parts:
                part.is_external = part.memory == "flash"
        use.capacity["flash"], use.left["flash"] = room, room - size
    return use


def _in_ram(parts: list[MemoryPart], sizes: list[int], arena: int | None) -> tuple[int, int]:
    """Returns the room that the parts have, and what is left of it."""
    together = [part for part in parts if part.name in IN_ARENA]
    apart = [[part] for part in parts if part.name not in IN_ARENA]
    if arena is None or not together:
        return sum(sizes), _spread([together, *apart], sizes)
    for part in together:
        part.bank = FIXED_ARENA
    in_arena = arena - sum(part.bytes for part in together)
    if not apart:
        return arena, in_arena
    rest = list(sizes)
    rest[rest.index(max(rest))] -= arena
    outside = _spread(apart, rest)
    return sum(sizes), min(in_arena, outside) if min(in_arena, outside) < 0 else in_arena + outside


def _spread(groups: list[list[MemoryPart]], sizes: list[int]) -> int:
    """Returns the bytes that stay free, or else the fewest that any placement lacks, under 0."""
    needs = [sum(part.bytes for part in group) for group in groups]

    def lacking(choice: tuple[int, ...]) -> int:
        free = list(sizes)
        for bank, need in zip(choice, needs, strict=True):
            free[bank] -= need
        return -sum(min(0, one) for one in free)

    best = min(product(range(len(sizes)), repeat=len(groups)), key=lacking)
    for bank, group in zip(best, groups, strict=True):
        for part in group if len(sizes) > 1 else ():
            part.bank = f"bank {bank}"
    return -lacking(best) or sum(sizes) - sum(needs)
