"""Model files on the command line, with their `.npy` and `.npz` files, as a suite."""

import argparse
import json
import sys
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
from oprig.suites.loading import Suite, join_suites, load_suite, read_document

DATA_SET = ("samples", "classes", "ordered")
FLAGS = (
    "target",
    "board",
    "method",
    "quantize",
    "input",
    "calibration",
    "expect",
    "set",
    *DATA_SET,
)
# The flags that make no sense for a kind of file, and why.
MISPLACED = {
    ".pte": (("calibration",), "a .pte is already compiled"),
    ".tflite": (("calibration", "quantize"), "a .tflite is not quantized again"),
    "suite": (FLAGS, "it is for a model's file, and a suite says this itself"),
}


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("for .pt2, .pte and .tflite files")
    files: dict[str, Any] = {"action": "extend", "nargs": "+", "type": Path, "metavar": "NPY|NPZ"}
    group.add_argument("--target", action="append", help="give it again for several")
    group.add_argument("--board", help="such as himax-we2, or a JSON or YAML file with your own")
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
    """Join the suites and models that the command names into one run."""
    paths, limits = list(map(Path, arguments.files)), Limits.from_environment()
    if stray := next((path for path in paths if is_array_file(str(path))), None):
        raise SuiteError(f"{stray}: give a tensor after --input, --samples or another flag")
    if not any(map(is_model, paths)):
        _refuse_misplaced(paths[0], "suite", arguments)
    return join_suites(
        [
            _load_model(path, arguments, limits) if is_model(path) else _load_suite(path)
            for path in paths
        ]
    )


def is_model(path: Path) -> bool:
    return path.suffix.lower() in MODEL_SUFFIXES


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
        job, blobs = capture(path, arguments.input, **fields)
        targets = {"target": arguments.target} if arguments.target else {}
        run = Run.parse({"name": path.stem, "jobs": [job.to_json() | targets]})
    except (CaptureError, InvalidRequest) as error:
        raise SuiteError(f"{path}: {error}") from None
    suite = Suite(run, blobs, [str(path)])
    try:
        list(run.expand(limits))
    except InvalidRequest as error:
        raise suite.explain(error) from None
    _warn_if_unchecked(suite, "--expect")
    return suite


def _load_suite(path: Path) -> Suite:
    suite = load_suite(path)
    _warn_if_unchecked(suite, "expect.outputs")
    return suite


def _warn_if_unchecked(suite: Suite, way: str) -> None:
    for origin, entry in zip(suite.origins, suite.run.entries(), strict=True):
        expect = entry.get("expect", {})
        if _is_compiled(entry, suite) and not expect.keys() & {"outputs", "min_accuracy"}:
            lack = "expect.min_accuracy" if entry.get("samples") else way
            warning = f"{origin}: without {lack} it is run, but no number is checked"
            print(f"oprig: {printable(warning)}", file=sys.stderr)


def _is_compiled(entry: Entry, suite: Suite) -> bool:
    if not (program := entry.get("program")) or program.get("format") != "tflite":
        return bool(program)
    from oprig.capture.headers import read_header  # It loads numpy.

    return read_header(suite.blobs.get(program["blob"], b"")).target is not None


def _job_fields(arguments: argparse.Namespace, limits: Limits) -> dict[str, Any]:
    fields: dict[str, Any] = {"method": arguments.method} if arguments.method else {}
    if board := arguments.board:
        in_file = Path(board).suffix.lower() in (".json", ".yaml", ".yml")
        fields["board"] = read_document(Path(board), limits) if in_file else board
    if arguments.quantize:
        fields["quantize"] = _read_value(arguments.quantize.lower())
    for text in arguments.set or []:
        name, equals, value = text.partition("=")
        if not equals:
            raise SuiteError(f"--set: expected FIELD=VALUE, not {quote(text)}")
        _put(fields, name, _read_value(value, name))
    if arguments.target:
        fields["target"] = arguments.target[0]
    if arguments.expect:
        _put(fields, "expect.outputs", arguments.expect)
    if arguments.calibration:
        _put(fields, "quantize.calibration", arguments.calibration)
    if arguments.samples:
        _put(fields, "samples.inputs", arguments.samples)
    return fields | {name: value for name in DATA_SET[1:] if (value := getattr(arguments, name))}


def _read_value(text: str, field: str = "") -> Any:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return text
    plain = not isinstance(value, str | list | dict)
    return text if plain and means_text(field.split(".", 1), text) else value


def _put(fields: dict[str, Any], name: str, value: Any) -> None:
    outer, dot, inner = name.partition(".")
    if not dot:
        fields[name] = value
        return
    whole = fields.get(outer, {})
    if outer == "quantize" and (whole is True or isinstance(whole, str)):
        whole = {} if whole is True else {"scheme": whole}
    if not isinstance(whole, dict):
        raise SuiteError(f"{name} cannot be set, as {outer} is {json.dumps(whole)}")
    fields[outer] = whole | {inner: value}
