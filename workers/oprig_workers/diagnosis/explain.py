"""Finds the first node of a failing job that goes wrong, and the stage to blame."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from oprig.diagnosis.nodes import PlainNode, as_graph, needed, nodes_of, source_of, writers
from oprig.job.ops import split_name
from oprig.job.schema import Job
from oprig.protocol.findings import Cause
from oprig.protocol.result import Explanation, FaultyStage, Output
from oprig.rules.symptom import Symptom, changes_shape
from oprig.rules.verdict import FAILURES, root_cause
from oprig_workers.diagnosis.excerpts import Excerpts
from oprig_workers.diagnosis.first_wrong import MOST_SCANNED, first_by_cutting
from oprig_workers.diagnosis.layer_errors import rank_layers
from oprig_workers.diagnosis.locating import explain_host_op
from oprig_workers.diagnosis.prober import Prober
from oprig_workers.diagnosis.rejections import examine_input
from oprig_workers.diagnosis.wrong_layer import explain_earlier, explain_wrong_layer
from oprig_workers.messages.partial_result import PartialResult
from oprig_workers.pipeline.context import JobContext
from oprig_workers.search.probe import Probe

GOES_WRONG = {
    "mismatch": "whose numbers go wrong",
    "compile": "that does not compile",
    "run": "that faults when it runs",
    "quantization": "whose shape changes",
}
MOST_LAYERS = 20


def explain(job: Job, found: PartialResult, context: JobContext) -> Explanation | None:
    """Returns None for a job that did not fail."""
    # An op on the CPU or a budget comes first in a verdict, but has no node to look for.
    in_a_node = [finding for finding in found.findings if finding.cause in GOES_WRONG]
    root = root_cause(in_a_node or found.findings, job.xfail)
    if root is None or root.cause not in FAILURES:
        return None
    if root.cause == "quantization" and not changes_shape(root.cause, found.outputs):
        return _explain_quantization(job, found, context)
    if root.cause not in GOES_WRONG:
        blameless = Explanation(summary=f"No node's numbers are to blame: {root.message}")
        return explain_host_op(found.conclude(job, {})) or blameless
    explanation = _explain_fault(job, root.cause, found, context)
    poor = any(finding.cause == "quantization" for finding in found.findings)
    if poor and not changes_shape("quantization", found.outputs) and job.quantization:
        return _with_quantization(explanation, _explain_quantization(job, found, context))
    return explanation


def _explain_fault(
    job: Job, cause: Cause, found: PartialResult, context: JobContext
) -> Explanation:
    # Each cut compiles the model again, which takes too long where the layer is known.
    if found.explanation and (len(job.plan.calls) > MOST_SCANNED or job.feedback):
        return found.explanation
    if cause == "mismatch" and (lost := _explain_lost_write(job, found.outputs)):
        return lost
    prober, excerpts = (Prober(job, found.outputs, context), Excerpts(job, found, context))
    if cause == "mismatch" and (located := explain_wrong_layer(job, found, prober, excerpts)):
        return located
    symptom = prober.run(prober.outputs).symptom
    if symptom is None or symptom.cause != cause:
        return Explanation(summary=_not_repeated(job))
    by_cutting = _Bisection(job, prober, excerpts, symptom).explain()
    if found.explanation:
        by_cutting.notes.append(f"In the whole job: {found.explanation.summary}")
    return by_cutting


def _with_quantization(fault: Explanation, poor: Explanation) -> Explanation:
    too = (
        "Quantization fails too: the quantized model is far from the float one, and the node "
        f"`{poor.step}` ({poor.op}) adds the most error."
    )
    return fault.model_copy(update={"summary": f"{fault.summary} {too}", "layers": poor.layers})


def _not_repeated(job: Job) -> str:
    if job.expect.outputs:
        return "The target agrees with PyTorch. It is `expect.outputs` that differs from both."
    return "The failure goes away without the nodes that no output needs, or it comes and goes."


def _explain_lost_write(job: Job, outputs: Sequence[Output]) -> Explanation | None:
    """Cutting the graph cannot show a lost write, as the value to be written is correct."""
    first = next((output for output in outputs if output.rewritten), None)
    if not (first and first.writes and first.writes.startswith("$")):
        return None
    if not (nodes := writers(nodes_of(as_graph(job)), first.writes)):
        return None
    node = nodes[0]
    return Explanation(
        summary=f"`{node.name}` ({split_name(node.op)[0]}) writes to {first.writes}, and Arm's "
        "quantizer loses or changes that write. It keeps a `copy_` into a whole buffer.",
        step=node.name,
        op=split_name(node.op)[0],
        stage="lowering",
    )


def _explain_quantization(job: Job, found: PartialResult, context: JobContext) -> Explanation:
    if table := found.coarse_table:
        return Explanation(
            summary=f"Quantization is to blame: the 16-bit table of `{table.name}` ({table.op}) is "
            "too coarse for the range of its input.",
            step=table.step,
            op=table.op,
            stage="quantization",
        )
    layers = rank_layers(as_graph(job), context)
    worst = layers[0]
    return Explanation(
        summary=f"Quantization is to blame: the target agrees with the quantized model, but that "
        f"is far from the float one. The node `{worst.step}` ({worst.op}) adds the most error.",
        step=worst.step,
        op=worst.op,
        stage="quantization",
        layers=layers[:MOST_LAYERS],
    )


@dataclass
class _Bisection:
    job: Job
    prober: Prober
    excerpts: Excerpts
    symptom: Symptom

    def explain(self) -> Explanation:
        # Later nodes can bury a real fault in their noise.
        strict = replace(self, symptom=self.symptom.model_copy(update={"noise": False}))
        if self.symptom.noise and strict._alone():
            return strict.explain()
        found = self._alone() or self._beside_the_outputs()
        node, outputs = found or (None, self.prober.outputs)
        probe = self.prober.run(outputs)
        stage = self._stage(probe, outputs)
        if node and stage == "lowering" and self.symptom.cause == "mismatch":
            doubtful = [s for s in self._before(node) if self.prober.run(self._values(s)).symptom]
            if earlier := explain_earlier(self.job, node, doubtful, self.prober, self.excerpts):
                return earlier
        op = node and split_name(node.op)[0]
        hidden_by = self._hidden_by(node, outputs) if node and self.job.explain else []
        notes = [f"With that node as the output: {probe.result.message}"] if node else []
        if hidden_by:
            notes.append(
                f"Making {' and '.join(f'`{name}`' for name in hidden_by)} an output as well "
                "changes what the compiler fuses, and hides the fault. So it lies in how the "
                "nodes are joined, and may be the earlier node's."
            )
        if outputs[1:] and len(self.prober.nodes) > 1:
            notes.append(
                "Cutting the graph after any one node hides the fault: it shows only with the "
                "job's other outputs, which change what the compiler fuses and shares."
            )
        where = "No single node goes wrong."
        if node:
            where = f"`{node.name}` ({op}) is the first node {GOES_WRONG[self.symptom.cause]}."
        return Explanation(
            summary=f"{where} {self._blame(stage, probe)}",
            step=node and node.name,
            op=op,
            stage=stage,
            hidden_by=hidden_by,
            notes=notes,
        )

    def _before(self, node: PlainNode) -> list[PlainNode]:
        return [s for s in self.suspects() if s.name in map(source_of, node.uses)]

    def _values(self, node: PlainNode) -> list[str]:
        """Returns the node's results that the job uses. One that it drops may be unsupported."""
        used = [r for later in self.prober.nodes for r in later.uses] + self.prober.outputs
        return list(dict.fromkeys(r for r in used if source_of(r) == node.name))

    def suspects(self) -> list[PlainNode]:
        calls = as_graph(self.job).plan.calls
        return [
            node
            for node in needed(self.prober.nodes, self.prober.outputs)
            if self._values(node)
            and all(kind.startswith("Tensor") for kind in calls[node.name].overload.returns)
        ]

    def needed_for(self, node: PlainNode) -> list[PlainNode]:
        return needed(self.prober.nodes, [node.reference])

    def is_wrong_up_to(self, node: PlainNode) -> bool:
        other = self.prober.run(self._values(node)).symptom
        if other is None or other.cause != self.symptom.cause:
            return False
        return other.wording == self.symptom.wording and (self.symptom.noise or not other.noise)

    def _alone(self) -> tuple[PlainNode, list[str]] | None:
        """Cuts the graph after each node. Only that node's value is new, so little else changes."""
        # Unasked, a few halvings must do.
        node = first_by_cutting(self, MOST_SCANNED if self.job.explain else 0)
        return (node, self._values(node)) if node else None

    def _beside_the_outputs(self) -> tuple[PlainNode, list[str]] | None:
        """Returns the first wrong output, for a fault that shows only beside the other outputs."""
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
        return next(((node, outputs) for node in self.prober.nodes if node.name in wrong), None)

    def _hidden_by(self, node: PlainNode, outputs: list[str]) -> list[str]:
        names = {earlier.name for earlier in self.prober.nodes}
        feeding = [r for r in node.uses if source_of(r) in names and r not in outputs]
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
        back_end = self.job.canonical_target.backend.compiler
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
