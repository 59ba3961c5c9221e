"""Decides what a finished job shows about its op on its target, for the support matrix."""

import json
from collections.abc import Mapping
from typing import Any, Literal

from oprig.job.criteria import Tolerance
from oprig.protocol.result import Result
from oprig.rules.baseline import TUNING

# The worst first.
Support = Literal["wrong", "not_compiling", "cpu", "right"]

USUAL_TOLERANCE = Tolerance().model_dump()
IN_A_CALL = ("op", "inputs", "kwargs", "outputs", "out", "seed", "samples", "runner", "board")


def call_in(job: Mapping[str, Any]) -> str:
    """On one target and scheme, a later job replaces an earlier one with the same key."""
    settings = job.get("quantize") if isinstance(job.get("quantize"), dict) else None
    return json.dumps([settings, *map(job.get, IN_A_CALL)], sort_keys=True)


def releases_in(versions: Mapping[str, str]) -> str:
    """A new oprig fixes no op, so its own version is left out."""
    return json.dumps({tool: v for tool, v in versions.items() if tool != "oprig"}, sort_keys=True)


def has_own_terms(job: Mapping[str, Any]) -> bool:
    """Such a job tells of its own settings or data, and not of its op."""
    expect, quantize = job.get("expect", {}), job.get("quantize")
    settings = quantize if isinstance(quantize, dict) else {}
    return any(
        [
            expect.get("outputs"),
            expect.get("refusal"),
            job.get("options"),
            job.get("rewrites"),
            settings.keys() - {"scheme"},
            TUNING in job.get("labels", {}),
        ]
    )


def support_shown(job: Mapping[str, Any], family: str, result: Result) -> Support | None:
    """Returns None where the job proves nothing, or proves it only on terms of its own."""
    if has_own_terms(job) or result.tolerance.model_dump() != USUAL_TOLERANCE:
        return None
    if result.verdict == "error" or result.cause in ("timeout", "no_runner"):
        return None
    if result.cause == "compile":
        return "not_compiling"
    # On other targets, the TOSA graph is not yet what the compiler produces.
    final = result.executed != "tosa" or family == "tosa"
    # The cause alone will not do, as `delegation` and `budget` outrank wrong numbers.
    checks = [result.checks.numbers, *(output.passed for output in result.outputs)]
    checks += [output.quantization.passed for output in result.outputs if output.quantization]
    if final and False in checks:
        return "wrong"
    split = result.delegation
    if family != "portable" and split and (split.host_ops or not split.count):
        return "cpu"
    compared = any(output.worst for output in result.outputs)
    return "right" if final and compared and all(checks) else None
