"""Turns the pixels of pictures into what a model takes, and says what was done to them."""

import math
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, Literal

from oprig.capture.ports import TensorSpec
from oprig.errors import CaptureError, InvalidRequest
from oprig.spelling import quote

CHANNELS = (1, 3)
Side = Literal["first", "last"]


@dataclass
class Pixels:
    """Treats each uint8 array as pixels, unless the model takes that dtype as it is."""

    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    usual_side: Side = "first"
    """A model's channels are here, where its shape allows either."""
    notes: dict[str, None] = field(default_factory=dict)
    is_used: bool = False

    @classmethod
    def take(cls, fields: dict[str, Any]) -> "Pixels":
        """Takes `mean` and `std` out of a job's fields."""
        mean, std = (_numbers(name, fields.pop(name, None)) for name in ("mean", "std"))
        if std and min(std) <= 0:
            raise InvalidRequest.at(("std",), "a deviation must be above 0")
        return cls(mean, std)

    @property
    def normalizes(self) -> bool:
        return bool(self.mean or self.std)

    def applies(self, value: Any, dtype: str) -> bool:
        return is_uint8(value) and (dtype == "int8" or dtype.startswith("float"))

    def channel_axis(self, shape: tuple[int, ...]) -> int | None:
        """Finds it in the shape of a picture, or of a batch of them. It counts from the end."""
        axes = (-3, -1) if self.usual_side == "first" else (-1, -3)
        return next((a for a in axes if len(shape) in (3, 4) and shape[a] in CHANNELS), None)

    def oriented(self, value: Any, spec: TensorSpec) -> Any:
        """Moves the channels of pixels to where the model has them."""
        axis, shape = self.channel_axis(spec.shape), tuple(value.shape)
        if not (self.applies(value, spec.dtype) and axis) or shape[-3:] == spec.shape[-3:]:
            return value
        import numpy as np

        wanted = spec.shape[-3:]
        if axis == -3 and shape[-3:] == (*wanted[1:], wanted[0]):
            self.notes["The pixels' channels were moved from last to first."] = None
            return np.moveaxis(np.asarray(value), -1, -3)
        if axis == -1 and shape[-3:] == (wanted[2], *wanted[:2]):
            self.notes["The pixels' channels were moved from first to last."] = None
            return np.moveaxis(np.asarray(value), -3, -1)
        return value

    def converted(self, value: Any, spec: TensorSpec) -> Any:
        """Returns anything but pixels as it is."""
        if not self.applies(value, spec.dtype):
            return value
        import numpy as np

        pixels, self.is_used = np.asarray(value), True
        if spec.dtype == "int8":
            self.notes["Each pixel became pixel - 128, which spans the input's int8 range."] = None
            return (pixels ^ 0x80).view(np.int8)
        mean, std = self.mean or (0.0,), self.std or (1.0,)
        # torchvision counts a pixel from 0 to 1, and TensorFlow from 0 to 255.
        unit = 1 if max(*mean, *std) > 1 else 255
        said = f"Each pixel became {'pixel' if unit == 1 else 'pixel / 255'}"
        if self.normalizes:
            said = f"{said}, less the mean {_listed(mean)}, over the deviation {_listed(std)}."
        self.notes[said if self.normalizes else f"{said}, as no `mean` or `std` was given."] = None
        axis = self.channel_axis(spec.shape)
        channels = spec.shape[axis] if axis else 1
        if counts := {len(mean), len(std)} - {1, channels}:
            has = f"{channels} channels" if channels > 1 else "one channel"
            raise CaptureError(
                f"mean and std: there are {counts.pop()} numbers, but {spec.name} has {has}"
            )
        along = (-1, 1, 1) if axis == -3 else (-1,)
        offset, spread = (np.array(numbers, np.float32).reshape(along) for numbers in (mean, std))
        floats = (pixels.astype(np.float32) / np.float32(unit) - offset) / spread
        return floats.astype(spec.dtype, copy=False).reshape(pixels.shape)

    def said(self) -> list[str]:
        """Returns the notes for the result, once all data has been read."""
        if self.normalizes and not self.is_used:
            raise CaptureError(
                "mean and std apply to pictures and uint8 arrays, and this job has neither"
            )
        return list(self.notes)


def is_uint8(value: Any) -> bool:
    return str(getattr(value, "dtype", "")).removeprefix("torch.") == "uint8"


def _numbers(name: str, given: Any) -> tuple[float, ...]:
    """Takes one number, or one for each channel. As text they may be `0.5,0.4,0.4` or `1/255`."""
    if given is None:
        return ()
    given = given.tolist() if hasattr(given, "tolist") else given
    items = given if isinstance(given, list | tuple) else [given]
    words = " ".join(map(str, items)).translate(str.maketrans(",[]()", "     ")).split()
    try:
        numbers = tuple(float(Fraction(word) if "/" in word else word) for word in words)
    except (ValueError, ArithmeticError):
        numbers = ()
    if len(numbers) not in CHANNELS or not all(map(math.isfinite, numbers)):
        message = f"expected one number, or three for red, green and blue, not {quote(given)}"
        raise InvalidRequest.at((name,), message)
    return numbers


def _listed(numbers: tuple[float, ...]) -> str:
    return ", ".join(f"{number:g}" for number in numbers)
