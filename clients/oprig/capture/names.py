"""Matches named arrays to a model's inputs or outputs."""

import re
from collections.abc import Sequence

from oprig.errors import CaptureError
from oprig.spelling import quote, shorten

Naming = Sequence[str]
"""A naming has a name for each input, or for each output. "" stands for no name."""

# What `numpy.savez` calls an array that was given no name.
POSITIONAL = re.compile(r"arr_\d+")


def place_of(name: str | None, namings: Sequence[Naming]) -> int | None:
    """Finds the one tensor that has this name. The first naming that has it decides."""
    for fold in (str, str.lower) if name else ():
        for naming in namings:
            if found := [at for at, own in enumerate(naming) if fold(own) == fold(name or "")]:
                return found[0] if len(found) == 1 else None
    return None


def by_name(names: Sequence[str | None], namings: Sequence[Naming]) -> list[int] | None:
    """Returns each tensor's array by index, or None unless each named tensor has one array."""
    count = len(namings[0]) if namings else 0
    named = [at for at in range(count) if any(place_of(n[at], namings) == at for n in namings)]
    places = _places(names, namings)
    if not named or any(places.count(at) != 1 for at in named):
        return None
    rest = [index for index, at in enumerate(places) if at is None]
    if len(named) == count:
        # An .npz may hold more, such as the classes, but not what was meant to be used: an array
        # that was given alone, or `x2` beside `x`.
        stems = {_stem(names[places.index(at)]) for at in named}
        if any(not names[index] or _stem(names[index]) in stems for index in rest):
            return None
    elif len(names) == count:
        # The tensors that have no name take the other arrays as they come.
        _check_numbers([names[index] for index in rest], [])
    else:
        return None
    return [places.index(at) if at in named else rest.pop(0) for at in range(count)]


def _places(names: Sequence[str | None], namings: Sequence[Naming]) -> list[int | None]:
    """Beside an array `x`, one that is named `X` is another thing."""
    places = [(place_of(name, namings), any(name in n for n in namings)) for name in names]
    taken = {at for at, is_exact in places if is_exact}
    return [at if is_exact or at not in taken else None for at, is_exact in places]


def check_order(names: Sequence[str | None], namings: Sequence[Naming]) -> None:
    """Refuses to take the arrays in order if their names speak against that."""
    wanted = namings[0] if namings else []
    places = _places(names, namings)
    for at, (name, own) in enumerate(zip(names, wanted, strict=False)):
        if not name or POSITIONAL.fullmatch(name) or places[at] == at:
            continue
        alike = [other for other in range(len(wanted)) if _resembles(name, other, namings)]
        partly = own and any(place is not None for place in places)
        if partly or places[at] is not None or (alike and at not in alike):
            place = shorten(own) or f"tensor {at}"
            raise _refusal(f"the array {quote(name)} stands where {place} should", name, wanted)
    _check_numbers(names, wanted)


def _check_numbers(names: Sequence[str | None], wanted: Naming) -> None:
    """`x0, x1` must count upwards, or else as the model's own names do."""
    if not (given := _order_by_number(names)) or len(wanted) not in (0, len(names)):
        return
    positional = POSITIONAL.fullmatch(str(names[0]))
    own = None if positional else _order_by_number(wanted)
    if given != (own or sorted(given)):
        listed = shorten(", ".join(map(str, names)))
        cause = f"the arrays come in the order {listed}, which their numbers speak against"
        raise _refusal(cause, str(names[0]), wanted)


def _order_by_number(names: Sequence[str | None]) -> list[int] | None:
    """Sorts the indices of names that differ only in their last number, by that number."""
    if not all(names) or len(set(map(_stem, names))) != 1:
        return None
    numbers = [int(str(name).removeprefix(_stem(name)).lstrip("_:") or -1) for name in names]
    if len(set(numbers)) != len(names):
        return None
    return sorted(range(len(names)), key=numbers.__getitem__)


def _stem(name: str | None) -> str:
    return re.sub(r"[_:]?[0-9]{1,9}\Z", "", name or "")


def _resembles(name: str, at: int, namings: Sequence[Naming]) -> bool:
    """For example, `mask` and `test_attention_mask` resemble `attention_mask`."""
    words = _words(name)
    own = (_words(naming[at]) for naming in namings)
    return any(words and other and (words <= other or other <= words) for other in own)


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z]+|[0-9]+", name.lower()))


def _refusal(cause: str, name: str, wanted: Naming) -> CaptureError:
    ways = [f"give each in turn, as in FILE.npz:{shorten(name)}"]
    if wanted and all(wanted):
        ways.insert(0, f"name the arrays {shorten(', '.join(wanted), 400)}")
    return CaptureError(f"{cause}; {', or '.join(ways)}")
