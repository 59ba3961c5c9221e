"""Makes a script and a bug report that show a failure to someone who has no oprig."""

import io
import re
from dataclasses import dataclass

import numpy as np

from oprig.capture.blobs import Blobs
from oprig.client.asynchronous import AsyncClient
from oprig.diagnosis.model_source import ModelSource
from oprig.diagnosis.script import SAVED_FILE, ReproMethod, script
from oprig.diagnosis.trials import Failure, examine, verdict_on
from oprig.errors import NotFailing
from oprig.job.schema import Job
from oprig.protocol.result import Explanation, Result
from oprig.reports.markdown import code_span
from oprig.rules.symptom import Symptom

SCRIPT_FILE, REPORT_FILE = "repro.py", "report.md"
TITLES = {
    "mismatch": "Wrong numbers from",
    "compile": "Compiling fails for",
    "run": "A fault at run time in",
    "quantization": "A large quantization error in",
}
MOST_NAMED = 4
MOST_PRINTED = 64


@dataclass(frozen=True)
class Reproducer:
    method: ReproMethod
    account: str
    """This says what has shown the failure, and what has not."""


async def reproduce(client: AsyncClient, job: Job, labels: dict[str, str]) -> dict[str, bytes]:
    """Returns the files, by name."""
    return await files_for(client, await examine(client, job, labels), labels)


async def files_for(
    client: AsyncClient,
    failure: Failure,
    labels: dict[str, str],
    explanation: Explanation | None = None,
) -> dict[str, bytes]:
    result = failure.result
    if failure.symptom.cause not in TITLES:
        raise NotFailing(f"a script cannot show fail/{result.cause}: {result.message}")
    if rewrites := failure.editable.settings.get("rewrites"):
        names = ", ".join(dict.fromkeys(rewrites.values()))
        raise NotFailing(f"a script has no `rewrites` ({names}); make that change in the model")
    blobs = Blobs()
    fields = failure.editable.to_job(blobs)
    on_reference = None
    ran_delegate = result.executed != "kernels" and not failure.symptom.rewritten
    if result.cause in ("mismatch", "run") and ran_delegate:
        for data in blobs.values():
            await client.upload(data)
        again = {"runner": "tosa-reference", "measure_noise": True, "diagnose": False}
        on_reference = (await verdict_on(client, fields | again | {"labels": labels})).result
    reproducer = choose_reproducer(failure.symptom, result, on_reference)
    if explanation:
        reproducer = Reproducer(reproducer.method, f"{reproducer.account} {explanation.summary}")
    source = ModelSource(Job.parse(fields), failure.editable)
    code = script(source, result, reproducer.method)
    numbers = await _got_and_want(client, result)
    report = _report(source, failure, reproducer, numbers, code)
    files = {SCRIPT_FILE: code.encode(), REPORT_FILE: report.encode()}
    if source.saved:
        np.savez(archive := io.BytesIO(), **source.saved)
        files[SAVED_FILE] = archive.getvalue()
    return files


def choose_reproducer(symptom: Symptom, result: Result, on_reference: Result | None) -> Reproducer:
    early = "It shows before any program runs, so no simulator has a part in it."
    if symptom.cause in ("compile", "quantization"):
        return Reproducer("compile" if symptom.cause == "compile" else "quantization", early)
    if symptom.rewritten:
        in_results = any(output.rewritten and not output.writes for output in result.outputs)
        return Reproducer("rewrite" if in_results else "writes", early)
    if on_reference is None:
        return Reproducer("runtime", "Nothing is delegated: this ran on ExecuTorch's CPU kernels.")
    seen = Symptom.of(on_reference)
    if seen and (symptom.noise or not seen.noise):
        return Reproducer(
            "reference",
            "Arm's TOSA reference model shows it too, on the graph that ExecuTorch's lowering "
            f"gives: {code_span(on_reference.message)}. The script uses that model.",
        )
    reference = "The TOSA graph is right on Arm's reference model."
    if on_reference.verdict == "error":
        reference = f"Arm's reference model could not run it: {code_span(on_reference.message)}."
    if result.executed == "tosa":
        return Reproducer(
            "reference",
            f"**Only oprig's simulator shows this fault.** {reference} So it may be oprig's own.",
        )
    if result.executed in ("command_stream", "emulated_firmware"):
        return Reproducer(
            "board",
            "**Only oprig's simulator shows this fault**, by executing Vela's command stream. That "
            f"simulator has not been compared with an FVP or with silicon. {reference} So the "
            "cause is Vela or the simulator: confirm it on an FVP or a board before you report it.",
        )
    shown = f"The runner {code_span(result.runner)} shows it, having executed `{result.executed}`."
    return Reproducer("board", f"{shown} {reference}")


async def _got_and_want(client: AsyncClient, result: Result) -> list[str]:
    """Returns both arrays for the first wrong output."""
    for output in result.outputs:
        if output.passed is False:
            lines = []
            for title, stem in (("got ", "output"), ("want", "reference")):
                data = await client.download(result.artifacts[f"{stem}{output.index}.npy"])
                array = np.load(io.BytesIO(data))
                shown = np.array2string(array, threshold=MOST_PRINTED, precision=5, prefix=" " * 5)
                lines.append(f"{title} {shown}")
            return [f"Output {output.index}:", _fenced("text", "\n".join(lines))]
    return []


def _report(
    source: ModelSource, failure: Failure, reproducer: Reproducer, numbers: list[str], code: str
) -> str:
    job, result = source.job, failure.result
    ops = [call.overload.op for call in job.plan.calls.values()]
    subject = code_span(" → ".join(ops)) if len(ops) <= MOST_NAMED else f"a graph of {len(ops)} ops"
    quantized = job.is_quantized and not failure.symptom.rewritten
    reference = "the quantized model" if quantized else "the model"
    parts = [
        f"# {TITLES[failure.symptom.cause]} {subject} on {job.canonical_target.name}, {job.scheme}",
        "## What happens",
        code_span(result.message),
        *numbers,
        *([f"`want` is what PyTorch gives for {reference}."] if numbers else []),
        *(["Rounding inside the graph could account for this."] if failure.symptom.noise else []),
        "## What shows it",
        reproducer.account,
        "## Versions",
        "\n".join(f"- {code_span(f'{tool} {number}')}" for tool, number in result.versions.items()),
        "## To reproduce",
        f"Run `python {SCRIPT_FILE}`{f', with `{SAVED_FILE}` beside it' if source.saved else ''}. "
        "It needs torch and `executorch[ethos-u]`.",
        _fenced("python", code.rstrip()),
    ]
    return "\n\n".join(parts) + "\n"


def _fenced(language: str, text: str) -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{language}\n{text}\n{fence}"
