"""Turns nested values into JSON and a list of byte strings, and back. Nothing is unpickled."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from oprig_workers.tensors.arrays import dtype_name, numpy_dtype

Kinds = Sequence[type]
"""Only these classes are packed, or made again."""

PLAIN = {type(None), bool, int, float, str}
COLLECTIONS = {"tuple": tuple, "frozenset": frozenset}


def pack(whole: Any, kinds: Kinds) -> tuple[Any, list[bytes]]:
    """What JSON lacks is stored under the name of its type."""
    packer = _Packer(kinds)
    return packer.plain(whole), packer.pieces


def unpack(document: Any, piece: Callable[[int], bytes], kinds: Kinds) -> Any:
    return _Unpacker(piece, kinds).made(document)


class _Packer:
    def __init__(self, kinds: Kinds) -> None:
        self._kinds = set(kinds)
        self.pieces: list[bytes] = []
        self._seen: dict[int, tuple[Any, int]] = {}
        """An array or an object that comes twice is stored once, and unpacked as one."""

    def plain(self, value: Any) -> Any:
        kind: Any = type(value)
        if kind is list:
            return self._each(value)
        if kind in self._kinds and issubclass(kind, tuple):
            return {kind.__name__: self._each(value)}
        if id(value) in self._seen:
            return {"again": self._seen[id(value)][1]}
        if kind in self._kinds:
            own = _fields_of(value)
            named = dict(zip(own, self._each(own.values()), strict=True))
            return self._once(value, {kind.__name__: named})
        if isinstance(value, np.ndarray):
            contents = [self._add(value.tobytes()), dtype_name(value.dtype), value.shape]
            return self._once(value, {"ndarray": contents})
        if isinstance(value, bytes):
            return {"bytes": self._add(value)}
        if isinstance(value, dict):
            return {"dict": list(map(self._each, value.items()))}
        return {kind.__name__: self._each(value)} if kind.__name__ in COLLECTIONS else value

    def _each(self, values: Iterable[Any]) -> list[Any]:
        return [value if type(value) in PLAIN else self.plain(value) for value in values]

    def _once(self, value: Any, packed: Any) -> Any:
        # The value is kept, so that its id stays its own.
        self._seen[id(value)] = value, len(self._seen)
        return packed

    def _add(self, piece: bytes) -> int:
        self.pieces.append(piece)
        return len(self.pieces) - 1


def _fields_of(value: Any) -> dict[str, Any]:
    if not is_dataclass(value):
        return dict(vars(value))
    return {field.name: getattr(value, field.name) for field in fields(value)}


class _Unpacker:
    def __init__(self, piece: Callable[[int], bytes], kinds: Kinds) -> None:
        self._piece, self._makers = piece, {kind.__name__: kind for kind in kinds}
        self._seen: list[Any] = []

    def made(self, value: Any) -> Any:
        if not isinstance(value, dict):
            return self._each(value) if isinstance(value, list) else value
        ((kind, contents),) = value.items()
        if kind == "again":
            return self._seen[contents]
        if kind == "bytes":
            return self._piece(contents)
        if kind == "ndarray":
            number, dtype, shape = contents
            self._seen.append(np.frombuffer(self._piece(number), numpy_dtype(dtype)).reshape(shape))
        elif isinstance(contents, dict):
            named = dict(zip(contents, self._each(contents.values()), strict=True))
            self._seen.append(self._makers[kind](**named))
        elif kind in self._makers:
            return self._makers[kind](*self._each(contents))
        else:
            return (dict if kind == "dict" else COLLECTIONS[kind])(self._each(contents))
        return self._seen[-1]

    def _each(self, values: Iterable[Any]) -> list[Any]:
        return [value if type(value) in PLAIN else self.made(value) for value in values]
