"""Hold every TFLite operator that Vela supports against TFLite Micro, on the simulator."""

import argparse
import itertools
import sys
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from oprig_simulators.ethosu.npu import NPUS
from oprig_workers.frontends.tflite import kernels
from tools.conformance.report import table
from tools.conformance.tflite.operators import OPERATORS
from tools.conformance.tflite.standing import Finding, Standing
from tools.conformance.tflite.sweep import sweep
from tools.conformance.tflite.trial import OLDER, Case

FAMILIES = ("ethos-u55", "ethos-u65", "ethos-u85", f"ethos-u55{OLDER}")
NOT_COMPARED = (Standing.NO_KERNEL, Standing.NOT_ON_NPU)


def target_for(family: str, seed: int) -> str:
    """The seeds go through the family's sizes."""
    name = family.removesuffix(OLDER)
    sizes = [npu.name for npu in NPUS.values() if npu.name.startswith(name)]
    return sizes[seed % len(sizes)] + family.removeprefix(name)


def family_of(target: str) -> str:
    npu = target.removesuffix(OLDER)
    return npu.rpartition("-")[0] + target.removeprefix(npu)


def summary(findings: Sequence[Finding]) -> str:
    counts: dict[tuple[str, str], Counter[Standing]] = defaultdict(Counter)
    for finding in findings:
        counts[family_of(finding.target), finding.dtype][finding.standing] += 1
    by_target = table(
        ["Target", "Type", *Standing],
        ([*key, *(count[standing] for standing in Standing)] for key, count in counts.items()),
    )
    inexact = Counter(
        (finding.standing, finding.cause or f"{finding.operator} {finding.dtype}")
        for finding in findings
        if finding.standing not in (Standing.EXACT, Standing.NOT_ON_NPU)
    )
    by_cause = table(["Standing", "Cause", "Cases"], ([*k, n] for k, n in sorted(inexact.items())))
    return f"{by_target}\n{by_cause}"


def main(argv: Sequence[str] | None = None) -> int:
    """Exit 0: every difference is traced; 1: one is not; 3: nothing was compared."""
    parser = argparse.ArgumentParser(prog="python -m tools.conformance.tflite", description=__doc__)
    add = parser.add_argument
    add("--operator", action="append", choices=OPERATORS, metavar="NAME", help="may be repeated")
    add("--family", action="append", choices=FAMILIES, help="may be repeated")
    add("--seeds", type=int, default=12, help="models for each operator, type and family")
    add("--directory", type=Path, default=Path("build/tflite-conformance"), help="for the logs")
    options = parser.parse_args(argv)
    if not kernels.has_micro():
        parser.error("TFLite Micro is not installed")

    options.directory.mkdir(parents=True, exist_ok=True)
    findings: list[Finding] = []
    with (options.directory / "findings.jsonl").open("w", buffering=1) as journal:
        for operator in options.operator or OPERATORS:
            draws = itertools.product(("int8", "int16"), range(options.seeds))
            cases = [Case(operator, dtype, seed) for dtype, seed in draws]
            families = options.family or FAMILIES
            pairs = [(case, target_for(family, case.seed)) for family in families for case in cases]
            for finding in sweep(pairs, options.directory / "log"):
                findings.append(finding)
                print(finding.model_dump_json(), file=journal)
    print(summary(findings))

    compared = [finding for finding in findings if finding.standing not in NOT_COMPARED]
    unexplained = [finding for finding in compared if finding.standing == Standing.UNEXPLAINED]
    for each in unexplained:
        print(f"{each.operator} {each.dtype} seed {each.seed} on {each.target}: {each.symptom}")
    print(f"{len(compared) - len(unexplained):,} of {len(compared):,} are exact or traced.")
    return 1 if unexplained else 0 if compared else 3


if __name__ == "__main__":
    sys.exit(main())
