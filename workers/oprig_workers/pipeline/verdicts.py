"""The stage `judge`, for one sample. Rounding is looked into only where it could matter."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import TypeVar

from oprig.job.criteria import Tolerance
from oprig.protocol.result import Layer
from oprig_simulators import SimulatorError
from oprig_workers.cases import arrays
from oprig_workers.cases.arrays import Array
from oprig_workers.judging.following import is_biased, judge_followed, tables_dominate, with_tables
from oprig_workers.judging.links import Judgement, expecting, judge
from oprig_workers.judging.reference import Followed, Reference
from oprig_workers.messages.facts import Facts
from oprig_workers.pipeline.launching import Choice
from oprig_workers.pipeline.subject import Subject
from oprig_workers.pipeline.tracing import Tracer
from oprig_workers.runners.protocol import Execution, Launch

T = TypeVar("T")

WAIVED = "Once quantized, the model returns what it wrote to {}, and leaves that input as it was."
COARSE_TABLE = (
    "Most of the error of quantizing comes from 16-bit tables, and that of `{}` ({}) is the "
    "furthest from its curve. A table draws 512 straight lines over its input's whole range. "
    "Narrow that range, or leave the layer in floats."
)
REWRITTEN = (
    "The model is already wrong once ExecuTorch has rewritten it for quantizing, so the fault is "
    "in its lowering. `got` is what that model gives, and `want` what yours does."
)


@dataclass(frozen=True)
class Trial:
    """One sample that has run, and been judged."""

    inputs: list[Array]
    """As the job gives them. The launch has them as the program takes them."""
    launch: Launch
    execution: Execution
    got: list[Array]
    references: list[Reference]
    judgement: Judgement
    roundings: list[float]
    followed: Followed | None = None
    before_back_end: list[Array] | None = None
    """The outputs of the TOSA graphs, if they were run."""
    spreads: list[Array] | None = None
    """With `measure_noise`, on a mismatch in floats: how far rounding can move each element."""
    notes: Sequence[str] = ()
    coarse_table: Layer | None = None

    @property
    def facts(self) -> Facts:
        judged = self.judgement
        facts = Facts(
            outputs=judged.outputs,
            findings=judged.findings,
            success=judged.success,
            compared=judged.compared,
            notes=[*self.notes, *judged.notes],
        )
        if layer := self.coarse_table:
            facts += Facts(coarse_table=layer, notes=[COARSE_TABLE.format(layer.name, layer.op)])
        if self.followed and (judged.findings or self.launch.job.layers):
            facts += Facts(layers=self.followed.layers)
        if judged.rewritten:
            return facts + Facts(blame="lowering", notes=[REWRITTEN])
        return facts + Facts(blame="lowering") if judged.at_a_layer else facts


class Judge:
    """Takes the samples of a job in order."""

    def __init__(
        self, subject: Subject, launch: Launch, choice: Choice, expected: Sequence[Array] | None
    ) -> None:
        self._subject, self._choice, self._expected = subject, choice, expected
        self._tracer = Tracer(subject, launch, ordered=launch.job.is_ordered)

    def __call__(
        self, inputs: list[Array], launch: Launch, execution: Execution, tolerance: Tolerance
    ) -> Trial:
        oracle, got = self._subject.oracle, self._subject.among(execution.outputs)
        if isinstance(oracle, list):
            roundings = self._program_rounding(launch, got, oracle)
            judgement = judge(got, oracle, tolerance, roundings)
            return Trial(inputs, launch, execution, got, oracle, judgement, roundings)

        every = oracle.references(inputs)
        counts = [not reference.waived for reference in every]
        notes = [WAIVED.format(reference.writes) for reference in every if reference.waived]
        got = _kept(got, counts)
        references = expecting(_kept(every, counts), self._expected)
        judgement, roundings = judge(got, references, tolerance), list[float]()
        if len(got) == len(references) and _floats_may_explain(judgement, references):
            roundings = _kept(oracle.cancelling(), counts)
            judgement = judge(got, references, tolerance, roundings)

        doubtful = judgement.mismatches or is_biased(got, references) or launch.job.layers
        quantized = launch.program.format == "pte" and any(
            r.grid or r.quantized for r in references
        )
        followed, traced, coarse = None, None, None
        if (oracle.follows or (doubtful and quantized)) and len(got) == len(references):
            try:
                traced = self._tracer.trace(launch.inputs)
            except SimulatorError as error:
                notes.append(f"The layers were not judged, as the TOSA graph stops: {error}.")
        if traced and (followed := oracle.follow(traced.trace)):
            followed = replace(followed, ways=_kept(followed.ways, counts))
            if followed.tabled:
                references = with_tables(references, _kept(followed.tabled, counts))
                exact, judgement = judgement, judge(got, references, tolerance, roundings)
                coarse = followed.coarsest if tables_dominate(exact, judgement) else None
            judgement = judge_followed(got, references, followed, judgement, tolerance, roundings)
        noisy = judgement.mismatches and launch.job.measure_noise and not followed
        spreads = _kept(oracle.spread(), counts) if noisy else None
        before = _kept(traced.outputs, counts) if traced else None
        return Trial(
            inputs,
            launch,
            execution,
            got,
            references,
            judgement,
            roundings,
            followed,
            before,
            spreads,
            notes,
            coarse,
        )

    def _program_rounding(
        self, launch: Launch, got: list[Array], references: list[Reference]
    ) -> list[float]:
        """Empty where it could change nothing."""
        if launch.program.format != "pte":
            return []
        from oprig_workers.pytorch import rounding

        tolerance = launch.job.tolerance
        outputs = judge(got, references, tolerance).outputs if tolerance.atol is None else []
        needed = [o.least_atol for o in outputs if not (o.passed or o.scale) and o.least_atol]
        if not any(rounding.could_explain(atol, launch.inputs) for atol in needed):
            return []

        def run(inputs: list[Array]) -> list[Array]:
            execution = self._choice.runner.run(replace(launch, inputs=inputs))
            return self._subject.among(execution.outputs)

        return rounding.of_program(run, launch.inputs, got)


def _floats_may_explain(judgement: Judgement, references: Sequence[Reference]) -> bool:
    """On a grid, a mismatch on the device owes nothing to the rounding of floats."""
    on_grids = all(reference.grid for reference in references) and not judgement.rewritten
    return any(not on_grids or finding.cause != "mismatch" for finding in judgement.findings)


def keep_arrays(trial: Trial, subject: Subject) -> None:
    launch = trial.launch
    arrays.save(launch.artifacts, "input", trial.inputs if launch.job.samples else [])
    converted = zip(launch.inputs, trial.inputs, strict=True)
    arrays.save(
        launch.artifacts, "program_input", [a if a is not b else None for a, b in converted]
    )
    read = [a if n in subject.as_floats else None for n, a in enumerate(trial.execution.outputs)]
    arrays.save(launch.artifacts, "program_output", read)
    arrays.save(launch.artifacts, "output", trial.got)
    arrays.save(launch.artifacts, "reference", trial.judgement.wants)
    # Over a data set, quantization can fail though no one sample shows it.
    if launch.job.samples or any(one.cause == "quantization" for one in trial.judgement.findings):
        floats = [one.original if one.quantized else None for one in trial.references]
        arrays.save(launch.artifacts, "float", floats)


def _kept(items: Sequence[T], counts: Sequence[bool]) -> list[T]:
    """Without the writes that are waived. Those come last, whatever else a program gives."""
    return list(compress(items, [*[True] * (len(items) - len(counts)), *counts][-len(items) :]))
