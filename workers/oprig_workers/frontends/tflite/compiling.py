"""Compiles a `.tflite` with Vela."""

import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from ethosu.vela import vela

from oprig.job.recipe import Vela
from oprig_workers.frontends.tflite.model import load
from oprig_workers.messages import transcript
from oprig_workers.messages.clues import leaving
from oprig_workers.messages.failures import compiler_failures
from oprig_workers.messages.stop import Stop
from oprig_workers.programs.program import DelegateSource
from oprig_workers.targets.vela_reports import (
    MOST_PRINTED,
    WITH_LAYERS,
    VelaOp,
    errors_in,
    estimates,
    layer_starts,
    read_reports,
    read_streams,
)

REFUSAL = re.compile(
    r"^Warning \([\w ]+\) operator: ?(\w+), ofm: ?'(.*)'\nReason: (.+(?:\n(?!Warning).+)*)", re.M
)


@dataclass(frozen=True)
class VelaOutput:
    data: bytes
    source: DelegateSource
    reasons: list[list[str]]
    """Each op that Vela refused has its kind, the name of its result, and the reason here."""


class VelaInput(NamedTuple):
    """A failure of Vela leaves this as a clue."""

    data: bytes
    settings: Vela


def compile_model(data: bytes, settings: Vela) -> VelaOutput:
    """The job's own configuration file has to be in the working directory."""
    with (
        TemporaryDirectory(dir=".") as path,
        leaving(VelaInput(data, settings)),
        compiler_failures(),
    ):
        folder = Path(Path(path).name)
        (given := folder / "model.tflite").write_bytes(data)
        mark = transcript.mark()
        status = vela.main([str(given), *settings.flags, *WITH_LAYERS, f"--output-dir={folder}"])
        printed = transcript.since(mark, MOST_PRINTED)
        if status:
            raise Stop("compile", f"Vela ends with the status {status}: {printed[-500:]}")
        reports, built = read_reports(folder), (folder / "model_vela.tflite").read_bytes()
        starts = layer_starts(folder, partial(_results, data))
        streams = read_streams(folder)
    reasons = [[op, name, " ".join(why.split())] for op, name, why in REFUSAL.findall(printed)]
    source = DelegateSource(b"", estimates(reports), starts, reports, streams, errors_in(printed))
    return VelaOutput(built, source, reasons)


def _results(model: bytes, ops: list[VelaOp]) -> list[str]:
    """Vela makes up a name for an op that it adds, so that goes by the next op of the model."""
    known = {tensor.name for op in load(model).ops for tensor in op.outputs}
    names, latest = [], ""
    for op in reversed(ops):
        names.append(latest := op.result if op.result in known else latest)
    return names[::-1]
