"""Names the op of a `.tflite` in which Vela, or the program that it made, has stopped."""

from oprig.protocol.findings import Finding
from oprig_simulators import Fault, SimulatorError
from oprig_workers.diagnosis.places import (
    Place,
    blame_after_lowering,
    first_that_stops,
    located,
    operators_at,
)
from oprig_workers.frontends.tflite.compiling import VelaInput, compile_model
from oprig_workers.frontends.tflite.model import NPU_OP, Op, TfliteModel, load
from oprig_workers.frontends.tflite.oracle import TfliteOracle
from oprig_workers.frontends.tflite.originals import FloatOriginal
from oprig_workers.frontends.tflite.program import TfliteProgram
from oprig_workers.frontends.tflite.rewriting import rewritten
from oprig_workers.frontends.tflite.writing import with_outputs
from oprig_workers.messages.clues import clue_in
from oprig_workers.messages.partial_result import PartialResult
from oprig_workers.messages.stop import Stop
from oprig_workers.pipeline.execute import Running
from oprig_workers.targets.vela_guard import guarding_vela
from oprig_workers.tensors.arrays import Array


def place_of(model: TfliteModel, index: int) -> Place:
    op = model.ops[index]
    return Place(str(index), op.name, f"`{model.name_of(op)}` ({op.name}, op {index})")


def locate_in_tflite(stop: Stop) -> PartialResult | None:
    if running := clue_in(stop, Running):
        return _in_run(stop, running)
    if not (given := clue_in(stop, VelaInput)):
        return None
    model = load(given.data)
    if (index := _first_by_cutting(model, given, stop.finding)) is None:
        return None
    op = model.ops[index]
    takes, gives = (
        " and ".join(str(tensor.port) for tensor in tensors if tensor.is_plain) or "nothing"
        for tensors in (op.fed, op.outputs)
    )
    why = f"It takes {takes}, and gives {gives}."
    blame = "Vela is to blame, as it should leave an op that it cannot compile to the CPU."
    return located(stop.finding, [place_of(model, index)], "after_lowering", why, blame)


def _first_by_cutting(
    model: TfliteModel, given: VelaInput, finding: Finding, inputs: list[Array] | None = None
) -> int | None:
    """With `inputs`, each part is run too."""
    last = len(model.main.ops) - 1

    def attempt(index: int) -> None:
        if not (outputs := model.main.in_use_after(index)):
            return
        built = compile_model(with_outputs(model, index + 1, outputs), given.settings)
        try:
            if inputs is not None:
                TfliteProgram(load(built.data)).start()(inputs)
        except Fault as fault:
            raise Stop("run", str(fault)) from None
        except SimulatorError:
            return

    with guarding_vela():
        index = first_that_stops(range(last), attempt, finding)
    # The whole model is known to stop.
    return index if index is not None or last < 0 else last


def _in_run(stop: Stop, running: Running) -> PartialResult | None:
    under_test, launch, runner = running
    finding, source, program = stop.finding, under_test.vela_report, under_test.program
    oracle = under_test.oracle
    oracle = oracle.quantized if isinstance(oracle, FloatOriginal) else oracle
    if not (source and isinstance(oracle, TfliteOracle) and isinstance(program, TfliteProgram)):
        return None
    model, faulting = rewritten(oracle.model, launch.job.rewrites), clue_in(stop, Op)
    on_npu = [op for op in program.model.ops if op.name == NPU_OP]
    indices: list[int] = []
    if faulting and faulting.name != NPU_OP:
        made = model.name_of(faulting)
        indices = [at for at, op in enumerate(model.ops) if model.name_of(op) == made]
    elif len(model.subgraphs) == 1 and (faulting or len(on_npu) == 1):
        indices = operators_at(finding, source, on_npu.index(faulting) if faulting else 0)
    if not indices and runner == "numpy" and not launch.job.samples:
        given = VelaInput(model.data, oracle.settings)
        index = _first_by_cutting(model, given, finding, launch.inputs)
        indices = [] if index is None else [index]
    if not indices:
        return None
    places = [place_of(model, index) for index in indices]
    return located(finding, places, "after_lowering", blame_after_lowering(source, runner))
