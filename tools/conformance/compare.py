"""Check one case: run a simulator and the reference model on the same inputs."""

import hashlib
import traceback
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Literal, get_args

import numpy as np
from pydantic import BaseModel

from oprig_simulators import ethosu, tosa
from oprig_simulators.errors import Corrupt, Fault, Unsupported
from tools.conformance import float_bounds, reference, vela
from tools.conformance.cases import Case
from tools.conformance.corpus import Array, Corpus, write_whole
from tools.conformance.difference import difference
from tools.conformance.graph import Graph, NoArrayType, read
from tools.conformance.isolation import Lost, isolated
from tools.conformance.reference import Answer
from tools.conformance.trials import trials

# From best to worst. A case has the worst outcome of its sets of inputs.
Outcome = Literal[
    "exact",
    "within_bounds",
    "no_valid_input",
    "unsupported",
    "differs",
    "out_of_time",
    "not_compiled",
]
Simulator = Callable[[Sequence[Array]], Sequence[Array]]

VELA_VERSION = version("ethos-u-vela")
VELA_CPU_S = 120


class Finding(BaseModel, frozen=True):
    outcome: Outcome
    problems: tuple[str, ...] = ()
    valid_inputs: int = 0
    # Whether the reference's outputs hold more than one value: a constant proves little.
    varied: bool = False


def check(corpus: Corpus, case: Case) -> Finding:
    flatbuffer = corpus.graph(case.graph)
    target = case.target
    simulator: Simulator = partial(tosa.run, flatbuffer)
    if target.vela_flags:
        try:
            blob = compiled(corpus, case).read_bytes()
        except vela.VelaError as error:
            return Finding(outcome="not_compiled", problems=(str(error),))
        simulator = partial(ethosu.run, blob, fast_scratch_size=target.fast_scratch_size)
    try:
        graph = read(flatbuffer)
    except NoArrayType as error:
        return Finding(outcome="no_valid_input", problems=(str(error),))
    inputs = trials(graph, corpus.own_inputs(case.graph))
    answers = reference.answers(graph, inputs, corpus.directory)
    if graph.has_floats and "CAST" in graph.operators:
        for name, answer in answers.items():
            if answer.status == "valid" and float_bounds.casts_nan_to_integer(graph, inputs[name]):
                answers[name] = Answer("unpredictable")
    return judge(graph, inputs, answers, simulator, on_npu=bool(target.vela_flags))


def compiled(corpus: Corpus, case: Case) -> Path:
    """The file of a case's delegate blob, which Vela makes the first time."""
    flags = case.target.vela_flags
    settings = hashlib.sha256(" ".join([VELA_VERSION, *flags]).encode()).hexdigest()[:8]
    path = corpus.directory / "blobs" / f"{case.graph}-{case.target.name}-{settings}.bin"

    def compile_(graph: str) -> bytes | Lost:
        try:
            return vela.compile_with_flags(corpus.graph(graph), flags)
        except vela.VelaError as error:
            return Lost(str(error))

    if not path.exists():
        log = corpus.directory / "compare.log"
        ((_, blob),) = isolated(compile_, [case.graph], cpu_s=VELA_CPU_S, log=log)
        if isinstance(blob, Lost):
            raise vela.VelaError(blob.reason)
        write_whole(path, blob)
    return path


def judge(
    graph: Graph,
    inputs: Mapping[str, Sequence[Array]],
    answers: Mapping[str, Answer],
    simulator: Simulator,
    *,
    on_npu: bool,
) -> Finding:
    """Try every set of inputs, so that a known problem with one hides none with another."""
    results = {
        name: _try(graph, inputs[name], answer, simulator, on_npu=on_npu)
        for name, answer in answers.items()
        # An NPU need not notice what TOSA forbids.
        if answer.status == "valid" or (answer.status != "lost" and not on_npu)
    }
    valid = [answer for answer in answers.values() if answer.status == "valid"]
    outcomes = {outcome for outcome, _ in results.values()}
    problems = [f"{name} inputs: {problem}" for name, (_, problem) in results.items() if problem]
    if not valid:
        outcomes.add("no_valid_input")
        statuses = ", ".join(sorted({answer.status for answer in answers.values()}))
        problems = problems or [f"reference model: {statuses}"]
    return Finding(
        outcome=max(outcomes, key=get_args(Outcome).index),
        problems=tuple(problems),
        valid_inputs=len(valid),
        varied=_varied(valid),
    )


def _try(
    graph: Graph, inputs: Sequence[Array], answer: Answer, simulator: Simulator, *, on_npu: bool
) -> tuple[Outcome, str | None]:
    outcome: Outcome = "exact"
    try:
        if answer.status == "valid":
            got = simulator([array.copy() for array in inputs])
            problem = difference(graph.outputs, got, answer.outputs, as_bytes=on_npu)
            if problem and not on_npu and graph.has_floats:
                outcome = "within_bounds"
                problem = float_bounds.violation(graph, inputs, got)
        else:
            problem = _missing_fault(simulator, inputs, answer)
    except Unsupported as error:
        return "unsupported", str(error)
    except Fault as error:
        problem = f"{type(error).__name__}: {error}"
    except Exception as error:
        traceback.print_exc()
        problem = f"crash: {error!r}"
    return "differs" if problem else outcome, problem


def _missing_fault(simulator: Simulator, inputs: Sequence[Array], answer: Answer) -> str | None:
    """Numbers from a graph that the reference model refuses would be a pass that nothing backs."""
    try:
        simulator(inputs)
    except Corrupt:
        raise
    except Fault:
        return None
    return f"{answer.status} in the reference model, but no fault"


def _varied(answers: Sequence[Answer]) -> bool:
    values = [y.ravel().astype(np.float64) for answer in answers for y in answer.outputs]
    return bool(values) and any(np.any(y != values[0][:1]) for y in values if values[0].size)
