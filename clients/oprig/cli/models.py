"""Makes a suite of the model files on a command line, with their data."""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from oprig.capture import capture
from oprig.capture.blobs import Blobs
from oprig.capture.model_files import (
    NotAModel,
    ProgramFile,
    model_name,
    read_model,
    starts_as_program,
)
from oprig.errors import CaptureError, InvalidRequest, SuiteError
from oprig.job.fields import means_text
from oprig.job.limits import Limits
from oprig.job.run import Entry, Run
from oprig.spelling import printable, quote
from oprig.suites.loading import (
    READERS,
    Suite,
    join_suites,
    load_suite,
    read_board_files,
    read_fields,
)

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
    "metric": "metric",
    "ordered": "ordered",
    "feedback": "feedback",
    "reference": "reference",
    "mean": "mean",
    "std": "std",
}
FLAGS = (*FIELDS, "set", "settings")


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("for a model: a .pt2, .pte, .bpte or .tflite, or a C array")
    files: dict[str, Any] = {"action": "extend", "nargs": "+", "type": Path, "metavar": "FILE"}
    group.add_argument("--target", action="append", help="give it again for several")
    group.add_argument(
        "--board",
        action="append",
        help="such as himax-we2, or a JSON or YAML file with your own; give it again for several",
    )
    group.add_argument("--method", help="which method of a .pte to run")
    meaning = "the .tflite that it was made from: the one from before Vela, or the float model"
    group.add_argument("--reference", type=Path, metavar="FILE", help=meaning)
    group.add_argument("--quantize", nargs="?", const="int8", help="int8, 16a8w or false")
    meaning = "each input, in order: .npy, .npz, raw .bin or a picture"
    group.add_argument("--input", "--inputs", help=meaning, **files)
    meaning = "for each input its samples stacked, or a folder of pictures"
    group.add_argument("--calibration", help=meaning, **files)
    group.add_argument("--samples", help=f"a data set: {meaning}", **files)
    meaning = "each sample's right class; for a folder, a .txt with the classes' names in order"
    group.add_argument("--classes", type=Path, metavar="FILE", help=meaning)
    for name, what in (("mean", "the mean that is taken off"), ("std", "the deviation of")):
        meaning = f"{what} the pixels: one number, or R,G,B; as for 0 to 1, or else for 0 to 255"
        group.add_argument(f"--{name}", nargs="+", metavar="N", help=meaning)
    group.add_argument("--ordered", action="store_true", help="state carries to the next sample")
    group.add_argument("--metric", help="accuracy, top5, auc, iou or r2")
    meaning = "1=1 gives input 1 output 1 of the sample before; give it again for several"
    group.add_argument("--feedback", action="append", metavar="INPUT=OUTPUT", help=meaning)
    group.add_argument("--expect", help="each right output, in order", **files)
    group.add_argument(
        "--set", action="append", metavar="FIELD=VALUE", help="any job field: tolerance.qtol=2"
    )
    meaning = "a JSON or YAML file of job fields, such as `oprig tune` writes"
    group.add_argument("--settings", type=Path, metavar="FILE", help=meaning)


def load_files(arguments: argparse.Namespace) -> Suite:
    """Joins the suites and models that the command names into one run."""
    paths, limits = list(map(Path, arguments.files)), Limits.from_environment()
    if stray := next((path for path in paths if path.suffix.lower() == ".npy"), None):
        raise SuiteError(f"{stray}: give a tensor after --input, --samples or another flag")
    if not any(map(is_model, paths)):
        for flag in given_flags(arguments):
            why = "it is for a model's file, and a suite says this itself"
            raise SuiteError(f"{paths[0]}: {flag} does not apply: {why}")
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
    return path.suffix.lower() not in READERS or starts_as_program(path)


def given_flags(arguments: argparse.Namespace) -> list[str]:
    return [f"--{flag}" for flag in FLAGS if getattr(arguments, flag)]


def _load_model(path: Path, arguments: argparse.Namespace, limits: Limits) -> Suite:
    try:
        fields = {"name": model_name(path)} | _job_fields(arguments, limits)
        model = read_model(path)
        if not (isinstance(model, ProgramFile) or fields.keys() & {"target", "board"}):
            raise SuiteError(f"{path}: name a target or a board, as in --target ethos-u55")
        # Capture makes one job, and the run fans that out.
        lists = {name: fields[name] for name in ("target", "board") if _is_several(fields, name)}
        fields |= {name: values[0] for name, values in lists.items()}
        inputs, jobs, blobs = fields.pop("inputs", None), [], Blobs()
        for name, one in _each_test(model, fields, inputs).items():
            job, own = capture(one, inputs, **fields | {"name": name})
            jobs.append(job.to_json() | lists)
            blobs.update(own)
        run = Run.parse({"name": model_name(path), "jobs": jobs})
    except NotAModel as error:
        raise SuiteError(f"{path}: {error}. A suite's name ends in {', '.join(READERS)}") from None
    except (CaptureError, InvalidRequest) as error:
        raise SuiteError(f"{path}: {error}") from None
    suite = Suite(run, blobs, [str(path)] * len(jobs))
    try:
        list(run.expand(limits))
    except InvalidRequest as error:
        raise suite.explain(error) from None
    _warn_if_unchecked(suite, "--expect")
    return suite


def _each_test(model: Any, fields: dict[str, Any], inputs: Any) -> dict[str, Any]:
    """Splits a `.bpte` into a model for each of its tests, by the name of its job."""
    cases = model.cases if isinstance(model, ProgramFile) else ()
    cases = [case for case in cases if fields.get("method") in (None, case.method)]
    if len(cases) < 2 or inputs is not None or "samples" in fields:
        return {fields["name"]: model}
    return {
        f"{fields['name']}/{case.method} {number}": model._replace(cases=[case])
        for number, case in enumerate(cases)
    }


def _is_several(fields: dict[str, Any], name: str) -> bool:
    return isinstance(fields.get(name), list) and bool(fields[name])


def _load_suite(path: Path) -> Suite:
    suite = load_suite(path)
    _warn_if_unchecked(suite, "expect.outputs")
    return suite


def _warn_if_unchecked(suite: Suite, method: str) -> None:
    for origin, entry in zip(suite.origins, suite.run.entries(), strict=True):
        expect = entry.get("expect", {})
        is_checked = entry.get("reference") or expect.keys() & {"outputs", "min_accuracy"}
        if _is_compiled(entry, suite) and not is_checked:
            lack = "expect.min_accuracy" if entry.get("samples") else method
            _warn(f"{origin}: without {lack} it is run, but no number is checked")


def _warn(warning: str) -> None:
    print(f"oprig: {printable(warning)}", file=sys.stderr)


def _is_compiled(entry: Entry, suite: Suite) -> bool:
    if not (program := entry.get("program")) or program.get("format") != "tflite":
        return bool(program)
    from oprig.capture.headers import read_header  # It loads numpy.

    return read_header(bytes(suite.blobs.get(program["blob"], b""))).target is not None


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
        elif flag == "feedback":
            value = dict(pair.partition("=")[::2] for pair in value)
        elif flag in ("target", "board") and len(value) == 1:
            value = value[0]
        yield name, value


def set_fields(arguments: argparse.Namespace) -> Iterator[tuple[str, Any]]:
    """Returns the field and the value of each `--set`, and those in the file of `--settings`."""
    if arguments.settings:
        yield from read_fields(arguments.settings, Limits.from_environment()).items()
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
