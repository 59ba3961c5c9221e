"""Runs cases on targets. Vela and TFLite's kernels may abort, so each runs in a child process."""

import importlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from tools.conformance.isolation import Lost, isolated
from tools.conformance.tflite.standing import Finding, judge, known_causes
from tools.conformance.tflite.trial import Case, Outputs, on_litert, on_micro, on_npu

CPU_SECONDS = 120


def sweep(pairs: Sequence[tuple[Case, str]], log: Path) -> Iterator[Finding]:
    # Here, so that no child has to.
    importlib.import_module("tflite_micro")
    cases = list(dict.fromkeys(case for case, _ in pairs))

    def reference(run: Callable[[Case], Outputs | None]) -> dict[Case, Outputs | None]:
        answers = isolated(run, cases, cpu_s=CPU_SECONDS, log=log)
        return {case: None if isinstance(answer, Lost) else answer for case, answer in answers}

    micro, litert, causes = reference(on_micro), reference(on_litert), known_causes()
    results = isolated(lambda pair: on_npu(*pair), pairs, cpu_s=CPU_SECONDS, log=log)
    for (case, target), result in results:
        got = result.reason if isinstance(result, Lost) else result
        yield judge(case, target, got, micro=micro[case], litert=litert[case], causes=causes)
