"""Names the node of a PyTorch graph in which a compile or a run has stopped.

Nothing here quantizes or lowers the model again. A pass that raises has the node in hand, the
simulators say where they stop, and Vela is only asked to compile parts of its own input.
"""

import re
from collections.abc import Iterable, Iterator

from oprig.job.schema import Job
from oprig.protocol.findings import Finding
from oprig.protocol.result import FaultyStage
from oprig_simulators import Fault, SimulatorError, tosa
from oprig_simulators.tosa.graph import Node
from oprig_workers.diagnosis.places import (
    Place,
    blame_after_lowering,
    first_that_stops,
    located,
    operators_at,
)
from oprig_workers.diagnosis.rejections import examine_input
from oprig_workers.diagnosis.tracebacks import nodes_in_hand
from oprig_workers.frontends.pytorch.build import Provenance
from oprig_workers.frontends.pytorch.layer_table import name_and_op
from oprig_workers.frontends.pytorch.lowering import step_in
from oprig_workers.judging.layers import title
from oprig_workers.messages.clues import clue_in
from oprig_workers.messages.failures import compiler_failures
from oprig_workers.messages.partial_result import PartialResult
from oprig_workers.messages.progress import Stage
from oprig_workers.messages.stop import Stop
from oprig_workers.pipeline.execute import Running
from oprig_workers.pipeline.tracing import Tracer
from oprig_workers.programs.delegates import load_tosa
from oprig_workers.programs.program import Delegate
from oprig_workers.targets.ethos_u import VelaCall
from oprig_workers.targets.vela_guard import guarding_vela

TOSA_OPERATOR = re.compile(r"TOSA \w+ '([^']+)'")
REFUSED_OPERATOR = re.compile(r"operation \((\w+)\) could not run")
SAMPLE = re.compile(r"in sample (\d+),")
ARGUMENT = re.compile(r"\b(argument|output) (\d+) (?:of the delegate|reads address \d+ of scratch)")
KERNEL = re.compile(r"aten::(\w+)")
RAISED_IN: dict[Stage, tuple[FaultyStage, str]] = {
    "quantize": ("quantization", "The stage to blame is Arm's quantizer, with its passes."),
    "compile": ("lowering", "The stage to blame is ExecuTorch's lowering."),
}
SHARED_SUMS = (
    "Its 48-bit sums are read by {} operators. An Ethos-U cannot store such sums, so Vela needs "
    "exactly one RESCALE after it."
)


def place_of(job: Job, step: str) -> Place:
    name, op = name_and_op(step, job.plan)
    return Place(step, op, title(name, op))


def locate_in_graph(job: Job, stop: Stop, stage: Stage) -> PartialResult | None:
    if running := clue_in(stop, Running):
        return _in_run(job, stop, running)
    provenance = clue_in(stop, Provenance) or Provenance()
    if call := clue_in(stop, VelaCall):
        return _in_vela(job, stop.finding, call, provenance)
    places = _places(job, _raised_in(stop, provenance))[:1] or _only_place(job)
    return (
        located(stop.finding, places, *RAISED_IN[stage]) if places and stage in RAISED_IN else None
    )


def _places(job: Job, steps: Iterable[str | None]) -> list[Place]:
    return [place_of(job, step) for step in steps if step and step in job.plan.calls]


def _only_place(job: Job) -> list[Place]:
    return _places(job, job.plan.calls) if len(job.plan.calls) == 1 else []


def _raised_in(stop: Stop, provenance: Provenance) -> Iterator[str | None]:
    calls = [node for node in nodes_in_hand(stop) if node.op == "call_function"]
    # A node that a pass has added has no mark, and stands for the one that it reads.
    for node in (*calls, *(read for call in calls[:1] for read in call.all_input_nodes[::-1])):
        yield step_in(node.meta, provenance.steps) if node.op == "call_function" else None


def _in_vela(
    job: Job, finding: Finding, call: VelaCall, provenance: Provenance
) -> PartialResult | None:
    try:
        graph = load_tosa(call.graph)
    except SimulatorError:
        return None
    nodes = graph.main.nodes

    def compile_up_to(cut: tuple[Node, list[str]]) -> None:
        with compiler_failures():
            call.again(tosa.with_outputs(call.graph, cut[1]))

    with guarding_vela():
        first = first_that_stops(list(_cuts(graph)), compile_up_to, finding)
    if first is None:
        return None
    before = list(_back_from(first[0], nodes))
    # An operator can fail for what reads it, and then a later cut is the first to show that.
    refused = REFUSED_OPERATOR.search(finding.message)
    alike = [n for n in before if refused and n.operator.replace("_", "") == refused[1].upper()]
    culprit = (alike or before)[0]
    tensors = (node.output.name for node in _back_from(culprit, nodes))
    steps = (step for name in tensors for step in provenance.steps_of(call.graph, name))
    if not (places := _places(job, steps)[:1] or _only_place(job)):
        return None
    readers = sum(culprit.output in node.inputs for node in nodes)
    if str(culprit.output.type) == "INT48" and readers > 1:
        blame = "The stage to blame is ExecuTorch's lowering, which gives each reader its own."
        return located(finding, places, "lowering", SHARED_SUMS.format(readers), blame)
    operands = " and ".join(map(str, culprit.inputs[:2]))
    why = f"Vela stops at its {culprit.operator} of {operands}, which gives {culprit.output}."
    stage, blame = examine_input(call.graph)
    return located(finding, places, stage, why, blame.format(back_end="Vela"))


def _cuts(graph: tosa.Graph) -> Iterator[tuple[Node, list[str]]]:
    """Yields each operator that the graph may end after, with the tensors that are then in use."""
    nodes = [node for node in graph.main.nodes if node.inputs and node.outputs]
    last_read = {tensor: at for at, node in enumerate(nodes) for tensor in node.inputs}
    last_read |= dict.fromkeys(graph.outputs, len(nodes))
    live: list[tosa.TensorSpec] = []
    for at, node in enumerate(nodes):
        live = [tensor for tensor in (*live, *node.outputs) if last_read.get(tensor, 0) > at]
        # No NPU can store these, so such a cut would fail whatever came before it.
        if live and (node is nodes[-1] or all(str(tensor.type) != "INT48" for tensor in live)):
            yield node, [tensor.name for tensor in live]


def _back_from(last: Node, nodes: tuple[Node, ...]) -> Iterator[Node]:
    """Yields an operator and those that it depends on, the latest first."""
    wanted = {*last.outputs}
    for node in reversed(nodes):
        if node.inputs and not wanted.isdisjoint(node.outputs):
            wanted.update(node.inputs)
            yield node


def _in_run(job: Job, stop: Stop, running: Running) -> PartialResult | None:
    under_test, launch, runner = running
    finding, provenance = stop.finding, Provenance(under_test.origins, under_test.steps)
    delegates = {*under_test.program.delegates}
    delegate = clue_in(stop, Delegate) or (delegates.pop() if len(delegates) == 1 else None)
    if (kernel := KERNEL.search(finding.message)) and not clue_in(stop, Delegate):
        steps = {op.step for op in under_test.host_ops if op.op.partition(".")[0] == kernel[1]}
        places = _places(job, steps if len(steps) == 1 else ()) or _only_place(job)
        blame = "It runs on the CPU, so ExecuTorch's own passes or kernels are to blame."
        return located(finding, places, "kernels", blame) if places else None
    if not (delegate and (graph := launch.tosa.get(delegate.blob))):
        return None

    def places_of(tensors: Iterable[str]) -> list[Place]:
        steps = (step for name in tensors for step in provenance.steps_of(graph, name))
        return _places(job, steps) or _only_place(job)

    sample = SAMPLE.match(finding.message)
    inputs = under_test.feed(under_test.data.each_sample[int(sample[1]) if sample else 0])
    try:
        Tracer(under_test, launch).trace([inputs])
    except Fault as fault:
        places = places_of(_tensors_named(str(fault), graph))
        blame = "The TOSA graph faults too, so the stage to blame is ExecuTorch's lowering."
        return located(finding, places, "lowering", blame) if places else None
    except SimulatorError:
        return None
    if not (source := under_test.sources.get(delegate.blob)):
        return None
    nodes = load_tosa(graph).main.nodes
    commanded = [nodes[at].output.name for at in operators_at(finding, source)]
    places = places_of(commanded or _tensors_named(finding.message, graph))
    if not places or not job.canonical_target.npu:
        return None
    blame = blame_after_lowering(source, runner)
    return located(finding, places, "after_lowering", "The TOSA graph runs without a fault.", blame)


def _tensors_named(message: str, graph: bytes) -> list[str]:
    """A simulator's message names an operator by its result, or one of the delegate's tensors."""
    if found := ARGUMENT.search(message):
        main = load_tosa(graph).main
        tensors = main.outputs if found[1] == "output" else (*main.inputs, *main.outputs)
        named = tensors[int(found[2]) :][:1]
        return [
            node.output.name for node in main.nodes if {*named} & {*node.inputs, *node.outputs}
        ][:1]
    return TOSA_OPERATOR.findall(message)[-1:]
