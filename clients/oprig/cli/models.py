"""Makes a suite of the model files on a command line, with their `.npy` and `.npz` files."""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from oprig.capture import capture
from oprig.capture.array_files import is_array_file
from oprig.capture.programs import MODEL_SUFFIXES
from oprig.errors import CaptureError, InvalidRequest, SuiteError
from oprig.job.fields import means_text
from oprig.job.limits import Limits
from oprig.job.run import Entry, Run
from oprig.spelling import printable, quote
from oprig.suites.loading import Suite, join_suites, load_suite, read_board_files

# The field that each flag gives.
FIELDS = {
    "target": "target",
    "board": "board",
    "method": "method",
    "quantize": "quantize",
    "input": "inputs",
    "calibration": "quantize.calibration",
    "expect": "expect.outputs",
    "samples": "samples.inputs",
    "classes": "classes",
    "ordered": "ordered",
}
FLAGS = (*FIELDS, "set")
# The flags that make no sense for a kind of file, and why.
MISPLACED = {
    ".pte": (("calibration", "quantize"), "a .pte is already compiled"),
    ".tflite": (("calibration", "quantize"), "a .tflite is not quantized again"),
    "suite": (FLAGS, "it is for a model's file, and a suite says this itself"),
}


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("for .pt2, .pte and .tflite files")
    files: dict[str, Any] = {"action": "extend", "nargs": "+", "type": Path, "metavar": "NPY|NPZ"}
    group.add_argument("--target", action="append", help="give it again for several")
    group.add_argument(
        "--board",
        action="append",
        help="such as himax-we2, or a JSON or YAML file with your own; give it again for several",
    )
    group.add_argument("--method", help="which method of a .pte to run")
    group.add_argument("--quantize", nargs="?", const="int8", help="int8, 16a8w or false")
    group.add_argument("--input", "--inputs", help="each input tensor, in order", **files)
    group.add_argument("--calibration", help="for each input, its samples stacked", **files)
    group.add_argument("--samples", help="a data set: for each input, its samples stacked", **files)
    group.add_argument("--classes", type=Path, metavar="NPY|NPZ", help="each sample's right class")
    group.add_argument("--ordered", action="store_true", help="state carries to the next sample")
    group.add_argument("--expect", help="each right output, in order", **files)
    group.add_argument(
        "--set", action="append", metavar="FIELD=VALUE", help="any job field: tolerance.qtol=2"
    )


def load_files(arguments: argparse.Namespace) -> Suite:
    """Joins the suites and models that the command names into one run."""
    paths, limits = list(map(Path, arguments.files)), Limits.from_environment()
    if stray := next((path for path in paths if is_array_file(str(path))), None):
        raise SuiteError(f"{stray}: give a tensor after --input, --samples or another flag")
    if not any(map(is_model, paths)):
        _refuse_misplaced(paths[0], "suite", arguments)
    elif flags := ", ".join(given_flags(arguments)):
        for path in paths:
            if not is_model(path):
                _warn(f"{path}: this suite runs as it is written; only model files take {flags}")
    return join_suites(
        [
            _load_model(path, arguments, limits) if is_model(path) else _load_suite(path)
            for path in paths
        ]
    )


def is_model(path: Path) -> bool:
    return path.suffix.lower() in MODEL_SUFFIXES


def given_flags(arguments: argparse.Namespace) -> list[str]:
    return [f"--{flag}" for flag in FLAGS if getattr(arguments, flag)]


def _refuse_misplaced(path: Path, kind: str, arguments: argparse.Namespace) -> None:
    flags, why = MISPLACED.get(kind, ((), ""))
    for flag in flags:
        if getattr(arguments, flag):
            raise SuiteError(f"{path}: --{flag} does not apply: {why}")


def _load_model(path: Path, arguments: argparse.Namespace, limits: Limits) -> Suite:
    _refuse_misplaced(path, path.suffix.lower(), arguments)
    try:
        fields = _job_fields(arguments, limits)
        if path.suffix.lower() == ".pt2" and not fields.keys() & {"target", "board"}:
            raise SuiteError(f"{path}: name a target or a board, as in --target ethos-u55")
        # Capture makes one job, and the run fans that out.
        lists = {name: fields[name] for name in ("target", "board") if _is_several(fields, name)}
        fields |= {name: values[0] for name, values in lists.items()}
        job, blobs = capture(path, fields.pop("inputs", None), **fields)
        run = Run.parse({"name": path.stem, "jobs": [job.to_json() | lists]})
    except (CaptureError, InvalidRequest) as error:
        raise SuiteError(f"{path}: {error}") from None
    suite = Suite(run, blobs, [str(path)])
    try:
        list(run.expand(limits))
    except InvalidRequest as error:
        raise suite.explain(error) from None
    _warn_if_unchecked(suite, "--expect")
    return suite


def _is_several(fields: dict[str, Any], name: str) -> bool:
    return isinstance(fields.get(name), list) and bool(fields[name])


def _load_suite(path: Path) -> Suite:
    suite = load_suite(path)
    _warn_if_unchecked(suite, "expect.outputs")
    return suite


def _warn_if_unchecked(suite: Suite, method: str) -> None:
    for origin, entry in zip(suite.origins, suite.run.entries(), strict=True):
        expect = entry.get("expect", {})
        if _is_compiled(entry, suite) and not expect.keys() & {"outputs", "min_accuracy"}:
            lack = "expect.min_accuracy" if entry.get("samples") else method
            _warn(f"{origin}: without {lack} it is run, but no number is checked")


def _warn(warning: str) -> None:
    print(f"oprig: {printable(warning)}", file=sys.stderr)


def _is_compiled(entry: Entry, suite: Suite) -> bool:
    if not (program := entry.get("program")) or program.get("format") != "tflite":
        return bool(program)
    from oprig.capture.headers import read_header  # It loads numpy.

    return read_header(suite.blobs.get(program["blob"], b"")).target is not None


def _job_fields(arguments: argparse.Namespace, limits: Limits) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    given: dict[str, Any] = {}
    for name, value in [*_flag_fields(arguments), *set_fields(arguments)]:
        if given.setdefault(name, value) != value:
            raise given_twice(name)
        if name == "board":
            value = read_board_files(value, Path(), limits)
        outer, dot, inner = name.partition(".")
        value = {inner: value} if dot else value
        fields[outer] = _joined(outer, fields[outer], value) if outer in fields else value
    return fields


def _flag_fields(arguments: argparse.Namespace) -> Iterator[tuple[str, Any]]:
    for flag, name in FIELDS.items():
        if not (value := getattr(arguments, flag)):
            continue
        if flag == "quantize":
            value = _read_value(value.lower())
        elif flag in ("target", "board") and len(value) == 1:
            value = value[0]
        yield name, value


def set_fields(arguments: argparse.Namespace) -> Iterator[tuple[str, Any]]:
    """Returns the field and the value of each `--set`."""
    for text in arguments.set or []:
        name, _, value = text.partition("=")
        if not (name and value.strip()):
            raise SuiteError(f"--set: expected FIELD=VALUE, not {quote(text)}")
        yield name, _read_value(value, name)


def given_twice(field: str) -> SuiteError:
    return SuiteError(f"--set: {field} is given twice, with different values")


def _read_value(text: str, field: str = "") -> Any:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return text
    plain = not isinstance(value, str | list | dict)
    return text if plain and means_text(field.split(".", 1), text) else value


def _joined(field: str, one: Any, other: Any) -> Any:
    """Joins two parts of one field, as from `--quantize 16a8w` and `--set
    quantize.io=quantized`."""
    if one == other:
        return one
    if field == "quantize":
        one, other = _quantize_in_full(one), _quantize_in_full(other)
    for part in (one, other):
        if not isinstance(part, dict):
            raise SuiteError(f"no part of {field} can be set, as {field} is {json.dumps(part)}")
    for name in one:
        if other.get(name, one[name]) != one[name]:
            raise given_twice(f"{field}.{name}")
    return one | other


def _quantize_in_full(value: Any) -> Any:
    if isinstance(value, str):
        return {"scheme": value}
    return {} if value is True else value
