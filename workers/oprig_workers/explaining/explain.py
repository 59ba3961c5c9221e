"""The first step of a failing job that goes wrong, and the stage to blame."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from oprig.diagnosis.steps import PlainStep, as_graph, needed, source_of, steps_of, writers
from oprig.job.ops import split_name
from oprig.job.schema import Job
from oprig.protocol.findings import Cause
from oprig.protocol.result import Explanation, FaultyStage, Output
from oprig.rules.symptom import Symptom, changes_shape
from oprig.rules.verdict import FAILURES, root_cause
from oprig_workers.explaining.excerpts import Excerpts
from oprig_workers.explaining.layers import rank_layers
from oprig_workers.explaining.probes import Probe, Prober
from oprig_workers.explaining.rejections import examine_input
from oprig_workers.explaining.search import first_wrong
from oprig_workers.explaining.wrong_layer import BACK_ENDS, explain_earlier, explain_wrong_layer
from oprig_workers.messages.facts import Facts
from oprig_workers.pipeline.bench import Bench

GOES_WRONG = {
    "mismatch": "whose numbers go wrong",
    "compile": "that does not compile",
    "run": "that faults when it runs",
    "quantization": "whose shape changes",
}
MOST_LAYERS = 20


def explain(job: Job, facts: Facts, bench: Bench) -> Explanation | None:
    """None for a job that did not fail."""
    # An op on the CPU or a budget comes first in a verdict, but has no step to look for.
    in_a_step = [finding for finding in facts.findings if finding.cause in GOES_WRONG]
    root = root_cause(in_a_step or facts.findings, job.xfail)
    if root is None or root.cause not in FAILURES:
        return None
    if root.cause == "quantization" and not changes_shape(root.cause, facts.outputs):
        return _explain_quantization(job, facts, bench)
    if root.cause not in GOES_WRONG:
        return Explanation(summary=f"No step's numbers are to blame: {root.message}")
    explanation = _explain_fault(job, root.cause, facts, bench)
    poor = any(finding.cause == "quantization" for finding in facts.findings)
    if poor and not changes_shape("quantization", facts.outputs) and job.quantization:
        return _with_quantization(explanation, _explain_quantization(job, facts, bench))
    return explanation


def _explain_fault(job: Job, cause: Cause, facts: Facts, bench: Bench) -> Explanation:
    if cause == "mismatch" and (lost := _explain_lost_write(job, facts.outputs)):
        return lost
    prober, excerpts = Prober(job, facts.outputs, bench), Excerpts(job, facts, bench)
    if cause == "mismatch" and (located := explain_wrong_layer(job, facts, prober, excerpts)):
        return located
    symptom = prober.run(prober.outputs).symptom
    if symptom is None or symptom.cause != cause:
        return Explanation(summary=_not_repeated(job))
    return _Inquiry(job, prober, excerpts, symptom).explain()


def _with_quantization(fault: Explanation, poor: Explanation) -> Explanation:
    too = (
        "Quantization fails too: the quantized model is far from the float one, and the step "
        f"`{poor.step}` ({poor.op}) adds the most error."
    )
    return fault.model_copy(update={"summary": f"{fault.summary} {too}", "layers": poor.layers})


def _not_repeated(job: Job) -> str:
    if job.expect.outputs:
        return "The target agrees with PyTorch. It is `expect.outputs` that differs from both."
    return "The failure goes away without the steps that no output needs, or it comes and goes."


def _explain_lost_write(job: Job, outputs: Sequence[Output]) -> Explanation | None:
    """No cut shows this: as a result, the value that was to be written is right."""
    first = next((output for output in outputs if output.rewritten), None)
    if not (first and first.writes and first.writes.startswith("$")):
        return None
    if not (steps := writers(steps_of(as_graph(job)), first.writes)):
        return None
    step = steps[0]
    return Explanation(
        summary=f"`{step.name}` ({split_name(step.op)[0]}) writes to {first.writes}, and Arm's "
        "quantizer loses or changes that write. It keeps a `copy_` into a whole buffer.",
        step=step.name,
        op=split_name(step.op)[0],
        stage="lowering",
    )


def _explain_quantization(job: Job, facts: Facts, bench: Bench) -> Explanation:
    if table := facts.coarse_table:
        return Explanation(
            summary=f"Quantization is to blame: the 16-bit table of `{table.name}` ({table.op}) is "
            "too coarse for the range of its input.",
            step=table.step,
            op=table.op,
            stage="quantization",
        )
    layers = rank_layers(as_graph(job), bench)
    worst = layers[0]
    return Explanation(
        summary=f"Quantization is to blame: the target agrees with the quantized model, but that "
        f"is far from the float one. The step `{worst.step}` ({worst.op}) adds the most error.",
        step=worst.step,
        op=worst.op,
        stage="quantization",
        layers=layers[:MOST_LAYERS],
    )


@dataclass
class _Inquiry:
    job: Job
    prober: Prober
    excerpts: Excerpts
    symptom: Symptom

    def explain(self) -> Explanation:
        # Later steps can bury a real fault in their noise.
        strict = replace(self, symptom=self.symptom.model_copy(update={"noise": False}))
        if self.symptom.noise and strict._alone():
            return strict.explain()
        found = self._alone() or self._beside_the_outputs()
        step, outputs = found or (None, self.prober.outputs)
        probe = self.prober.run(outputs)
        stage = self._stage(probe, outputs)
        if step and stage == "lowering" and self.symptom.cause == "mismatch":
            doubtful = [s for s in self._before(step) if self.prober.run(self._values(s)).symptom]
            if earlier := explain_earlier(self.job, step, doubtful, self.prober, self.excerpts):
                return earlier
        op = step and split_name(step.op)[0]
        hidden_by = self._hidden_by(step, outputs) if step else []
        notes = [f"With that step as the output: {probe.result.message}"] if step else []
        if hidden_by:
            notes.append(
                f"Making {' and '.join(f'`{name}`' for name in hidden_by)} an output as well "
                "changes what the compiler fuses, and hides the fault. So it lies in how the "
                "steps are joined, and may be the earlier step's."
            )
        if outputs[1:] and len(self.prober.steps) > 1:
            notes.append(
                "Cutting the graph after any one step hides the fault: it shows only with the "
                "job's other outputs, which change what the compiler fuses and shares."
            )
        where = "No single step goes wrong."
        if step:
            where = f"`{step.name}` ({op}) is the first step {GOES_WRONG[self.symptom.cause]}."
        return Explanation(
            summary=f"{where} {self._blame(stage, probe)}",
            step=step and step.name,
            op=op,
            stage=stage,
            hidden_by=hidden_by,
            notes=notes,
        )

    def _before(self, step: PlainStep) -> list[PlainStep]:
        return [s for s in self._suspects() if s.name in map(source_of, step.uses)]

    def _shows(self, outputs: Sequence[str]) -> bool:
        other = self.prober.run(outputs).symptom
        if other is None or other.cause != self.symptom.cause:
            return False
        return other.wording == self.symptom.wording and (self.symptom.noise or not other.noise)

    def _values(self, step: PlainStep) -> list[str]:
        """The results of a step that the job uses: one that it drops may not be supported."""
        used = [r for later in self.prober.steps for r in later.uses] + self.prober.outputs
        return list(dict.fromkeys(r for r in used if source_of(r) == step.name))

    def _suspects(self) -> list[PlainStep]:
        calls = as_graph(self.job).plan.calls
        return [
            step
            for step in needed(self.prober.steps, self.prober.outputs)
            if self._values(step)
            and all(kind.startswith("Tensor") for kind in calls[step.name].overload.returns)
        ]

    def _alone(self) -> tuple[PlainStep, list[str]] | None:
        """Cut the graph after a step. Only its own value is new, so little else changes."""
        steps, suspects = self.prober.steps, self._suspects()
        step = first_wrong(steps, suspects, lambda step: self._shows(self._values(step)))
        return (step, self._values(step)) if step else None

    def _beside_the_outputs(self) -> tuple[PlainStep, list[str]] | None:
        """For a fault that needs the other outputs: the first of them that is wrong."""
        outputs = self.prober.outputs
        judged = self.prober.run(outputs).result.outputs
        judged = [output for output in judged if not output.writes]
        if len(judged) != len(outputs):
            return None
        wrong = {
            source_of(reference)
            for reference, output in zip(outputs, judged, strict=True)
            if not output.passed and (self.symptom.noise or output.beyond_noise != 0)
        }
        return next(((step, outputs) for step in self.prober.steps if step.name in wrong), None)

    def _hidden_by(self, step: PlainStep, outputs: list[str]) -> list[str]:
        names = {earlier.name for earlier in self.prober.steps}
        feeding = [r for r in step.uses if source_of(r) in names and r not in outputs]
        return [
            source_of(reference)
            for reference in feeding
            if self.prober.run([*outputs, reference]).result.verdict == "pass"
        ]

    def _stage(self, probe: Probe, outputs: Sequence[str]) -> FaultyStage | None:
        if self.symptom.cause == "quantization":
            return "quantization"
        if self.symptom.cause == "compile":
            if probe.stage == "quantize":
                return "quantization"
            return examine_input(probe.rejected).stage if probe.rejected else "lowering"
        if self.symptom.rewritten:
            return "lowering"
        if probe.result.executed == "kernels":
            return "kernels"
        if probe.result.executed == "tosa" or (probe.symptom and probe.symptom.noise):
            return "lowering"
        before = self.prober.run(outputs, runner="tosa")
        if before.result.verdict == "error":
            return None
        return "lowering" if before.symptom and not before.symptom.noise else "after_lowering"

    def _blame(self, stage: FaultyStage | None, probe: Probe) -> str:
        result = probe.result
        back_end = BACK_ENDS.get(self.job.canonical_target.family)
        if probe.symptom and probe.symptom.noise:
            return "Rounding that adds up could account for that: it need be no compiler's fault."
        if probe.rejected and back_end:
            return examine_input(probe.rejected).sentence.format(back_end=back_end)
        if stage is None:
            return "The TOSA graph could not be run, so no stage has been shown to be at fault."
        if stage == "quantization":
            return "It fails in quantization."
        if self.symptom.rewritten:
            return "The stage to blame is ExecuTorch's lowering, in its passes before quantizing."
        if stage == "kernels":
            return "Nothing is delegated, so ExecuTorch's own passes or CPU kernels are to blame."
        if stage == "lowering":
            on_cpu = result.delegation and result.delegation.host_ops
            return (
                "The stage to blame is ExecuTorch's lowering"
                + (f", before {back_end}" if back_end else "")
                + (", or a kernel that stays on the CPU." if on_cpu else ".")
            )
        after = "oprig's simulator" if result.runner == "numpy" else f"the runner `{result.runner}`"
        return f"The TOSA graph is right, so the stage to blame is {back_end} or after: {after}."
