"""Finds the op of a `.tflite` that goes wrong first.

The NPU keeps no tensor but the outputs, so other programs are compiled for this: one in which every
op's result is an output and, if that hides the fault, some that end after fewer and fewer ops.
"""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from oprig.job.recipe import Vela
from oprig.job.schema import Job
from oprig.protocol.result import Explanation, Layer, Result
from oprig.rules.verdict import FAILURES
from oprig_simulators import SimulatorError
from oprig_workers.diagnosis.first_wrong import first_by_cutting, first_in_table
from oprig_workers.diagnosis.locating import explain_host_op
from oprig_workers.frontends.tflite.compiling import compile_model
from oprig_workers.frontends.tflite.model import Op, TfliteModel, TfliteTensor, load
from oprig_workers.frontends.tflite.oracle import TfliteOracle
from oprig_workers.frontends.tflite.originals import FloatOriginal
from oprig_workers.frontends.tflite.program import TfliteProgram
from oprig_workers.frontends.tflite.reference import ReferenceInterpreter
from oprig_workers.frontends.tflite.rewriting import rewritten
from oprig_workers.frontends.tflite.rounding import rounds_otherwise
from oprig_workers.frontends.tflite.writing import one_op, with_outputs
from oprig_workers.messages.partial_result import PartialResult
from oprig_workers.messages.stop import Stop
from oprig_workers.pipeline.execute import JudgedRun
from oprig_workers.tensors.arrays import Array

SAME_BEFORE_VELA = "the model gives the same before Vela, so check `expect.outputs`"
COMPILED_ELSEWHERE = (
    "A compiled file does not say which op a command belongs to. Explain the file from before Vela."
)

Values = dict[TfliteTensor, Array]


def diagnose_tflite(job: Job, run: JudgedRun, on_try: Callable[[], None]) -> PartialResult:
    under_test, worst, oracle = run.under_test, run.judge.worst, run.under_test.oracle
    oracle = oracle.quantized if isinstance(oracle, FloatOriginal) else oracle
    if not (isinstance(oracle, TfliteOracle) and under_test.vela_report):
        return PartialResult()
    end = run.judge.worst_index + 1
    samples = under_test.data.each_sample[0 if job.is_ordered else end - 1 : end]
    fed = list(map(under_test.feed, [worst.sample.inputs] if job.feedback else samples))
    cycles = sum(map(Counter, under_test.layer_cycles.values()), Counter[str]())
    before_vela = rewritten(oracle.model, job.rewrites)
    model = _CutModel(before_vela, oracle.settings, cycles, fed, on_try)
    as_before_vela = all(
        one.plain is not None and np.array_equal(got, one.plain, equal_nan=got.dtype.kind == "f")
        for got, one in zip(worst.sample.got, worst.sample.answers.references, strict=False)
    )
    try:
        found = PartialResult(layers=model.layers())
        if worst.findings and not as_before_vela:
            found += _blame_first_op(model, found.layers)
    except (Stop, SimulatorError) as error:
        found = PartialResult(notes=[f"The ops could not be judged one by one: {error}."])
    if worst.findings and as_before_vela:
        found += PartialResult(located=SAME_BEFORE_VELA)
    return found


def explain_otherwise(result: Result) -> Explanation | None:
    """Explains a failure for which no op has been found."""
    if result.cause not in FAILURES:
        return None
    if result.recipe is None and result.cause in ("mismatch", "run"):
        return Explanation(summary=COMPILED_ELSEWHERE)
    return explain_host_op(result) or Explanation(summary=f"No op is named: {result.message}")


def _blame_first_op(model: "_CutModel", layers: list[Layer]) -> PartialResult:
    if first := first_in_table(layers):
        how = f", by {first.max_error_steps} LSB" if first.max_error_steps else ""
    else:
        index = first_by_cutting(model, most_scanned=0)
        first = layers[-1 if index is None else index]
        first.passed, first.max_error_steps = False, None
        how = ", but only where Vela compiles it together with the ops before it"
    said = f"first op that goes wrong is {first.op} (op {first.step}, `{first.name}`){how}"
    explanation = Explanation(
        summary=f"The {said}.", step=first.step, op=first.op, stage="after_lowering"
    )
    return PartialResult(located=f"the {said}", blame="after_lowering", explanation=explanation)


@dataclass(frozen=True)
class _CutModel:
    model: TfliteModel
    """This is the model from before Vela."""
    settings: Vela
    cycles: Counter[str]
    """This many go into the tensor of each name."""
    samples: Sequence[Sequence[Array]]
    """The last sample is judged. Those before it only build up the model's state."""
    on_try: Callable[[], None]

    def layers(self) -> list[Layer]:
        """Judges each op on the inputs that it had on the device."""
        main = self.model.main
        # Vela fuses a PAD into the op that reads it, and then never writes its result, even as
        # an output. So the reference pads the device's tensor, and the next op is judged on that.
        fused = {t for op in main.ops if op.name == "PAD" for t in op.outputs} - {*main.outputs}
        got, want = self._both(len(main.ops), _results(main.ops), fused)
        got |= (given := dict(zip(main.inputs, self.samples[-1], strict=True)))
        want |= given
        layers = []
        for index, op in enumerate(main.ops):
            right = self._on_own_inputs(op, got, want)
            got |= {tensor: right[tensor] for tensor in fused & right.keys()}
            errors = [_error(got[t], array) for t, array in right.items() if t not in fused]
            in_lsbs = errors and all(tensor.dtype.kind in "biu" for tensor in right)
            allowed = 1 if rounds_otherwise(op) else 0
            layer = Layer(
                name=self.model.name_of(op),
                op=op.name,
                step=str(index),
                passed=max(errors) <= allowed if errors else None,
                max_error_steps=int(max(errors)) if in_lsbs else None,
                cycles=sum(self.cycles[tensor.name] for tensor in op.outputs) or None,
            )
            layers.append(layer)
        return layers

    def suspects(self) -> range:
        return range(len(self.model.main.ops) - 1)

    def needed_for(self, node: int) -> range:
        return range(node + 1)

    def is_wrong_up_to(self, node: int) -> bool:
        if not (live := self.model.main.in_use_after(node)):
            return False
        got, want = self._both(node + 1, live)
        return any(_error(got[tensor], want[tensor]) for tensor in live)

    def _both(
        self, count: int, outputs: list[TfliteTensor], hidden: Collection[TfliteTensor] = ()
    ) -> tuple[Values, Values]:
        """Returns the device's values and the reference's. Only the reference has `hidden`."""
        self.on_try()
        exposed = [tensor for tensor in outputs if tensor not in hidden]
        built = compile_model(with_outputs(self.model, count, exposed), self.settings)
        device = TfliteProgram(load(built.data)).start()
        cut = load(with_outputs(self.model, count, outputs))
        original = ReferenceInterpreter(cut, self.samples[0]).start()
        got, want = ([*map(run, self.samples)][-1] for run in (device, original))
        return dict(zip(exposed, got, strict=True)), dict(zip(outputs, want, strict=True))

    def _on_own_inputs(self, op: Op, got: Values, want: Values) -> Values:
        """Returns the op's correct results for the device's inputs, or nothing if unknown."""
        fed = [tensor for tensor in op.fed if tensor in got]
        if not any(_error(got[tensor], want[tensor]) for tensor in fed):
            return {tensor: want[tensor] for tensor in op.outputs if tensor in want}
        if not op.stands_alone:
            return {}
        inputs = [got[tensor] for tensor in fed]
        results = ReferenceInterpreter(load(one_op(self.model, op)), inputs).start()(inputs)
        return dict(zip(op.outputs, results, strict=True))


def _results(ops: Sequence[Op]) -> list[TfliteTensor]:
    return [tensor for op in ops for tensor in op.outputs if tensor.is_plain and tensor.size]


def _error(got: Array, want: Array) -> float:
    if got.tobytes() == want.tobytes():
        return 0.0
    apart = np.abs(got.astype(np.float64).ravel() - want.astype(np.float64).ravel())
    return float(np.nan_to_num(apart, nan=np.inf).max())
