"""Reads the right answers of a data set: classes as integers, and a regressor's as floats."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

from oprig.capture.array_files import Flat, with_files_read
from oprig.capture.blobs import is_array
from oprig.errors import CaptureError
from oprig.spelling import quote

R2 = "; for a regressor's values, use the metric `r2`"


def read_classes(given: Any, count: int, batch: int, metric: str) -> Any:
    """The model is called `count` times on `batch` samples each. The calls go on axis 0."""
    given, most = with_files_read(given), count * batch
    cut_short = False
    if not (is_array(given) or isinstance(given, Flat | list | tuple)):
        if isinstance(given, str | bytes) or not isinstance(given, Iterable):
            raise CaptureError(f"classes: expected one for each sample, not {quote(given)}")
        given = list(islice(given, most + 1))
        cut_short = len(given) > most
    classes = as_answers(given, metric)
    found = len(classes) if classes.ndim else 1
    if found == count:
        return classes.reshape(count, *classes.shape[1:])
    if found == most:
        return classes.reshape(count, batch, *classes.shape[1:])
    number = f"more than {most:,}" if cut_short else f"{found:,}"
    samples = f"{count:,} batches of {batch}" if batch > 1 else f"{count:,} samples"
    raise CaptureError(f"classes: there are {number} classes for {samples}")


def as_answers(given: Any, metric: str) -> Any:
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
    wanted = "numbers" if metric == "r2" else "integers"
    try:
        classes = np.asarray(_on_cpu(given))
    except (ValueError, TypeError):
        raise CaptureError(f"classes: expected {wanted}, in one shape for all samples") from None
    if classes.size and classes.dtype.kind not in "biuf":
        raise CaptureError(f"classes: expected {wanted}, not {quote(str(classes.flat[0]))}")
    return classes.astype(np.float64) if metric == "r2" else _as_integers(classes)


def _as_integers(classes: Any) -> Any:
    """Some floats count too: float64, which numpy makes unasked, and a BCE loss's 0 and 1."""
    import numpy as np

    if classes.dtype.kind != "f" or not classes.size:
        return classes.astype(np.int64)
    if classes.ndim > 1 and classes.shape[-1] > 1 and np.allclose(classes.sum(-1), 1):
        raise CaptureError(
            f"classes: {classes.dtype.name}{list(classes.shape)} looks one-hot, but a class is "
            "an integer; give classes.argmax(-1)"
        )
    whole = (classes == np.rint(classes)) & (np.abs(classes) < 2**53)
    if not whole.all():
        odd = classes[~whole][0]
        raise CaptureError(
            f"classes: expected integers, not {classes.dtype.name} such as {odd:g}{R2}"
        )
    if classes.dtype.name != "float64" and not np.isin(classes, (0, 1)).all():
        raise CaptureError(f"classes: expected integers, not {classes.dtype.name}; convert them")
    return classes.astype(np.int64)


def _on_cpu(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_on_cpu, value))
    return value.detach().cpu().numpy() if hasattr(value, "detach") else value
