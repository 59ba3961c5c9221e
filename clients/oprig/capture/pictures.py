"""Decodes pictures, and reads a folder of them with a subfolder for each class."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oprig.capture.c_source import decode_source
from oprig.capture.pixels import Pixels
from oprig.capture.ports import TensorSpec
from oprig.errors import CaptureError
from oprig.job.foreign import START_BYTES, name_by_start
from oprig.spelling import counted, quote, shorten, unknown

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
# What file managers and archivers leave behind, beside names that begin with a dot.
LITTER = ("__MACOSX", "__pycache__", "@eaDir", "Thumbs.db", "desktop.ini")
MODES = {1: "L", 3: "RGB"}
MODE_NAMES = {1: "grey", 3: "RGB"}
THREADS, AT_A_TIME = 4, 32


@dataclass(frozen=True)
class PictureFile:
    path: Path

    def own_shape(self) -> tuple[int, int, int]:
        """Returns its channels, height and width."""
        with self._opened() as image:
            is_grey = image.getbands()[0] in ("1", "L", "I", "F")
            return 1 if is_grey else 3, image.height, image.width

    def read(self, spec: TensorSpec, pixels: Pixels) -> Any:
        """Returns uint8 pixels for one row of the model's batch."""
        import numpy as np
        from PIL import Image

        axis = pixels.channel_axis(spec.shape)
        if axis is None:
            raise CaptureError(
                f"{self.path} is a picture, but {spec.name} is {spec}, with no axis of 1 or 3 "
                "channels beside a height and a width; give arrays instead"
            )
        channels = spec.shape[axis]
        height, width = spec.shape[-2:] if axis == -3 else spec.shape[-3:-1]
        with self._opened() as image:
            if image.mode.startswith("I"):
                # Pillow would clip 16-bit values at 255.
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            if image.mode == "P":
                image = image.convert("RGBA")
            if image.mode != MODES[channels]:
                image = image.convert(MODES[channels])
        side = "first" if axis == -3 else "last"
        pixels.notes[f"Pictures were read as {MODE_NAMES[channels]}, channels {side}."] = None
        if image.size != (width, height):
            image = image.resize((width, height), Image.Resampling.BILINEAR)
            pixels.notes[f"They were resized to {width}x{height}, bilinearly and uncropped."] = None
        array = np.moveaxis(np.asarray(image).reshape(height, width, channels), -1, axis)
        return array[None] if len(spec.shape) == 4 else array

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        """Gives the picture upright, as a viewer shows it."""
        from PIL import Image, ImageOps

        try:
            with Image.open(self.path) as image:
                ImageOps.exif_transpose(image, in_place=True)
                yield image
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            why = getattr(error, "strerror", None)
            if why is None:
                with self.path.open("rb") as file:
                    why = name_by_start(file.read(START_BYTES))
            raise CaptureError(
                f"{self.path}: {why or f'this picture is damaged: {error}'}"
            ) from None


class PictureFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.pictures = path, list[PictureFile]()
        self._subfolders: list[str] = []
        self._left_out: list[Path] = []
        for parent, folders, files in os.walk(path, onerror=_refuse, followlinks=True):
            folders[:] = sorted(filter(_is_shown, folders))
            if parent == str(path):
                self._subfolders = list(folders)
            for file in (Path(parent, name) for name in sorted(filter(_is_shown, files))):
                if file.suffix.lower() in SUFFIXES:
                    self.pictures.append(PictureFile(file))
                else:
                    self._left_out.append(file)
        if not self.pictures:
            raise CaptureError(f"{path} holds no picture, which ends in {', '.join(SUFFIXES)}")

    def __len__(self) -> int:
        return len(self.pictures)

    def read(self, spec: TensorSpec, pixels: Pixels) -> Iterator[Any]:
        """Pillow lets threads decode side by side. Only a few pictures are in memory at a time."""
        with ThreadPoolExecutor(THREADS) as threads:
            for start in range(0, len(self), AT_A_TIME):
                some = self.pictures[start : start + AT_A_TIME]
                yield from list(threads.map(lambda picture: picture.read(spec, pixels), some))

    def describe(self, field: str) -> str:
        said = (
            f"The {field} came from {counted(len(self), 'picture')}, in the order of their paths."
        )
        if not self._left_out:
            return said
        other = shorten(self._left_out[0].name)
        return f"{said} Left out: {counted(len(self._left_out), 'other file')}, such as {other}."

    def own_shape(self) -> tuple[int, int, int]:
        """Returns the channels, height and width, for a module that has no example input."""
        shapes = {picture.own_shape() for picture in self.pictures}
        if len({shape[1:] for shape in shapes}) > 1:
            raise CaptureError(
                f"the pictures in {self.path} differ in size, and a module does not say which it "
                "takes; give it an example input, as in torch.zeros(1, 3, 224, 224)"
            )
        return max(shapes)

    def classes(
        self, names: Sequence[str] | None, scores: int | None, pixels: Pixels
    ) -> list[int] | None:
        """Returns each picture's class. The model gives `scores`, for the classes in `names`."""
        folders = [picture.path.relative_to(self.path).parts[:-1] for picture in self.pictures]
        if not any(folders) and names is None:
            return None
        if not all(folders):
            stray = self.pictures[folders.index(())].path
            raise CaptureError(f"{stray} is in no subfolder, so it has no class")
        numbers = self._numbers(names, scores)
        for name in {folder[0] for folder in folders} - numbers.keys():
            raise CaptureError(f"{self.path}: {unknown('class', name, numbers)}")
        listed = ", ".join(
            name if name == str(numbers[name]) else f"{numbers[name]} {name}"
            for name in sorted(numbers.keys() & self._subfolders, key=numbers.__getitem__)
        )
        pixels.notes[f"The classes are the subfolders: {shorten(listed, 1000)}."] = None
        return [numbers[folder[0]] for folder in folders]

    def _numbers(self, names: Sequence[str] | None, scores: int | None) -> dict[str, int]:
        if names is None and all(name.isdecimal() for name in self._subfolders):
            return {name: int(name) for name in self._subfolders}
        if names is not None and len(set(names)) < len(names):
            twice = {name for name in self._subfolders if names.count(name) > 1}
            for name in twice:
                raise CaptureError(f"classes: {quote(name)} is listed twice")
        count = len(self._subfolders if names is None else names)
        if scores and scores > 1 and scores != count:
            have = f"{self.path} has {counted(count, 'subfolder')}"
            raise CaptureError(
                f"{have if names is None else f'there are {count} names'}, but the model has "
                f"{scores} classes. Name them all in order, with a text file as `classes`, or "
                "name each subfolder by its class's number"
            )
        return {name: number for number, name in enumerate(names or self._subfolders)}


def class_names(given: Any) -> list[str] | None:
    """Reads a list of names, or a text file with one on each line. Anything else gives None."""
    if isinstance(given, list | tuple) and given and all(isinstance(name, str) for name in given):
        return list(given)
    if not (isinstance(given, str | os.PathLike) and str(given).lower().endswith(".txt")):
        return None
    try:
        lines = decode_source(Path(given).read_bytes()).splitlines()
    except OSError as error:
        raise CaptureError(f"{given}: {error.strerror}") from None
    if not (names := [line.strip() for line in lines if line.strip()]):
        raise CaptureError(f"{given} names no class")
    return names


def _is_shown(name: str) -> bool:
    return not name.startswith(".") and name not in LITTER


def _refuse(error: OSError) -> None:
    raise CaptureError(f"{error.filename}: {error.strerror}")
