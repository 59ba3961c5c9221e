"""Turns nested values into JSON and a list of byte strings, and back. Nothing is unpickled."""

from collections.abc import Callable, Sequence
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any

import numpy as np

from oprig_workers.tensors.arrays import dtype_name, numpy_dtype

Kinds = Sequence[type]
"""Only these classes are packed, or made again."""

PLAIN = (type(None), bool, int, float, str)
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
        self._arrays: dict[int, tuple[Any, int]] = {}
        """An array that comes twice is stored once, and is one again when it is unpacked."""

    def plain(self, value: Any) -> Any:
        kind: Any = type(value)
        if kind in PLAIN:
            return value
        if kind is list:
            return list(map(self.plain, value))
        if kind in self._kinds:
            names = _names_of(kind) or vars(value)
            return {kind.__name__: {name: self.plain(getattr(value, name)) for name in names}}
        if isinstance(value, np.ndarray):
            if id(value) not in self._arrays:
                self._arrays[id(value)] = value, self._add(value.tobytes())
            return {"ndarray": [self._arrays[id(value)][1], dtype_name(value.dtype), value.shape]}
        if isinstance(value, bytes):
            return {"bytes": self._add(value)}
        if isinstance(value, dict):
            return {"dict": [self.plain([*pair]) for pair in value.items()]}
        if kind.__name__ in COLLECTIONS:
            return {kind.__name__: list(map(self.plain, value))}
        return value

    def _add(self, piece: bytes) -> int:
        self.pieces.append(piece)
        return len(self.pieces) - 1


@cache
def _names_of(kind: Any) -> Sequence[str]:
    return (
        [one.name for one in fields(kind)] if is_dataclass(kind) else getattr(kind, "_fields", ())
    )


class _Unpacker:
    def __init__(self, piece: Callable[[int], bytes], kinds: Kinds) -> None:
        self._piece, self._makers = piece, {kind.__name__: kind for kind in kinds}
        self._arrays: dict[int, Any] = {}

    def made(self, value: Any) -> Any:
        if not isinstance(value, dict):
            return list(map(self.made, value)) if isinstance(value, list) else value
        ((kind, contents),) = value.items()
        if kind in self._makers:
            return self._makers[kind](**{name: self.made(one) for name, one in contents.items()})
        if kind == "ndarray":
            number, dtype, shape = contents
            if number not in self._arrays:
                array = np.frombuffer(self._piece(number), numpy_dtype(dtype))
                self._arrays[number] = array.reshape(shape)
            return self._arrays[number]
        if kind == "bytes":
            return self._piece(contents)
        return (dict if kind == "dict" else COLLECTIONS[kind])(self.made(contents))
