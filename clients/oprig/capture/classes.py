"""Reads the expected classes of a data set as integers."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

from oprig.capture.array_files import Flat, with_files_read
from oprig.capture.blobs import is_array
from oprig.errors import CaptureError
from oprig.spelling import quote


def read_classes(given: Any, count: int, batch: int) -> Any:
    """The model is called `count` times on `batch` samples each. The calls go on axis 0."""
    given, most = with_files_read(given), count * batch
    cut_short = False
    if not (is_array(given) or isinstance(given, Flat | list | tuple)):
        if isinstance(given, str | bytes) or not isinstance(given, Iterable):
            raise CaptureError(f"classes: expected one for each sample, not {quote(given)}")
        given = list(islice(given, most + 1))
        cut_short = len(given) > most
    classes = as_integers(given)
    found = len(classes) if classes.ndim else 1
    if found == count:
        return classes.reshape(count, *classes.shape[1:])
    if found == most:
        return classes.reshape(count, batch, *classes.shape[1:])
    number = f"more than {most:,}" if cut_short else f"{found:,}"
    samples = f"{count:,} batches of {batch}" if batch > 1 else f"{count:,} samples"
    raise CaptureError(f"classes: there are {number} classes for {samples}")


def as_integers(given: Any) -> Any:
    """Whole numbers in float64 count too, as numpy makes that dtype unasked."""
    import numpy as np

    if isinstance(given, Flat):
        if len(given) > 1:
            raise CaptureError(
                f"classes: the file holds the arrays {quote(given.names)}; "
                f"pick one, as in FILE.npz:{given.names[-1]}"
            )
        given = given[0]
        if not is_array(given):
            raise CaptureError(f"classes: {given.path} has no dtype; give a .npy file")
    try:
        classes = np.asarray(_on_cpu(given))
    except (ValueError, TypeError):
        raise CaptureError("classes: expected integers, in one shape for all samples") from None
    kind = classes.dtype.kind
    if kind in "biu" or not classes.size:
        return classes.astype(np.int64)
    if kind != "f":
        raise CaptureError(f"classes: expected integers, not {quote(str(classes.flat[0]))}")
    if classes.ndim > 1 and classes.shape[-1] > 1 and np.allclose(classes.sum(-1), 1):
        raise CaptureError(
            f"classes: {classes.dtype.name}{list(classes.shape)} looks one-hot, but a class is "
            "an integer; give classes.argmax(-1)"
        )
    whole = (classes == np.rint(classes)) & (np.abs(classes) < 2**53)
    if not whole.all():
        odd = classes[~whole][0]
        raise CaptureError(f"classes: expected integers, not {classes.dtype.name} such as {odd:g}")
    if classes.dtype.name != "float64":
        raise CaptureError(f"classes: expected integers, not {classes.dtype.name}; convert them")
    return classes.astype(np.int64)


def _on_cpu(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_on_cpu, value))
    return value.detach().cpu().numpy() if hasattr(value, "detach") else value
