"""Quantizes a float `.tflite` with Google's AI Edge Quantizer."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oprig.extras import how_to_install
from oprig.job.quantize import Quantize
from oprig_workers.frontends.tflite import kernels
from oprig_workers.frontends.tflite.model import TfliteModel, TfliteTensor, load, schema
from oprig_workers.frontends.tflite.writing import changed, pack
from oprig_workers.messages.failures import compiler_failures
from oprig_workers.messages.stop import Stop
from oprig_workers.tensors.arrays import Array
from oprig_workers.tensors.feedback import FeedbackLoop

SIGNATURE = "serving_default"
ACTIVATION_BITS = {"int8": 8, "16a8w": 16}
WEIGHT_BITS = 8


def quantize(
    model: TfliteModel,
    settings: Quantize,
    calibration: Sequence[list[Array]],
    feedback: Mapping[int, int],
) -> bytes:
    """The inputs and outputs become integers too, unless the job asks for `io: float`."""
    try:
        from ai_edge_quantizer import calibrator, qtyping, quantizer, recipe_manager
        from ai_edge_quantizer.utils import qsv_utils
    except ModuleNotFoundError as error:
        why = f"quantizing a .tflite needs `{error.name}`; {how_to_install('tflite')}"
        raise Stop("no_runner", why) from None
    recipe, ops = recipe_manager.RecipeManager(), qtyping.TFLOperationName
    by = "CHANNELWISE" if settings.per_channel else "TENSORWISE"
    bits = ACTIVATION_BITS[settings.scheme]
    recipe.add_static_config(
        ".*", ops.ALL_SUPPORTED, bits, WEIGHT_BITS, qtyping.QuantGranularity[by]
    )
    if "io" in settings.model_fields_set and settings.io == "float":
        for side in (ops.INPUT, ops.OUTPUT):
            recipe.add_quantization_config(".*", side, algorithm_key="no_quantize")
    data, names = _up_to_date(model)
    if feedback:
        steps = FeedbackLoop(feedback).follow(calibration, kernels.start_float(model))
        calibration = [inputs for inputs, _ in steps]
    feeds = [dict(zip(names, sample, strict=True)) for sample in calibration]
    with compiler_failures():
        # The default is a moving average of the ranges, which depends on the samples' order.
        ranges = calibrator.Calibrator(
            data,
            num_threads=1,
            mode=calibrator.CalibrationMode.CALIBRATION_PRESERVE_ALL_TENSORS,
            qsv_update_func=qsv_utils.min_max_update,
        )
        ranges.calibrate({SIGNATURE: feeds}, recipe)
        seen = ranges.get_model_qsvs()
        main = load(data).main
        for fed, given in feedback.items():
            _share_range(seen, [main.inputs[fed].name, main.outputs[given].name])
        done = quantizer.Quantizer(bytearray(data), recipe.get_quantization_recipe()).quantize(
            seen, enable_progress_bar=False, enable_progress_report=False
        )
    return pack(load(bytes(done.quantized_model)).entry)


def _share_range(seen: dict[str, Any], names: Sequence[str]) -> None:
    """Gives both sides of a state the range that covers them."""
    known = [seen[name] for name in names if seen.get(name)]
    for end, furthest in (("min", np.min), ("max", np.max)):
        values = [furthest(one[end]) for one in known]
        for one in known:
            one[end] = np.full_like(one[end], furthest(values))


def _up_to_date(model: TfliteModel) -> tuple[bytes, list[str]]:
    """The quantizer needs a signature and a unique name for each tensor, which old files lack.

    Returns the file, and what its signature calls the inputs.
    """
    seen: set[bytes] = set()

    used = {t for op in model.ops for t in (*op.inputs, *op.outputs, *op.intermediates)}
    used.update(tensor for graph in model.subgraphs for tensor in graph.inputs)

    def prepared(tensor: TfliteTensor) -> Any:
        name = tensor.entry.name or b"tensor"
        seen.add(name := name + b"_%d" % len(seen) if name in seen else name)
        # The quantizer reads each tensor that has elements, and an unused one has no memory.
        shape = tensor.entry.shape if tensor in used or tensor.data else [0]
        # A batch of any size would leave the quantized model without a fixed shape.
        return changed(tensor.entry, name=name, shape=shape, shapeSignature=None)

    graphs = [
        changed(entry, tensors=list(map(prepared, graph.tensors)))
        for entry, graph in zip(model.entry.subgraphs, model.subgraphs, strict=True)
    ]
    own = next((s for s in model.entry.signatureDefs or () if s.subgraphIndex == 0), None)
    inputs, outputs = (
        _aliases(getattr(own, side, None), getattr(graphs[0], side), graphs[0])
        for side in ("inputs", "outputs")
    )
    signature = schema.SignatureDefT(inputs=inputs, outputs=outputs, signatureKey=SIGNATURE)
    # An old file has an op's code only in the deprecated field, and the quantizer would see ADD.
    codes = [
        changed(code, builtinCode=max(code.builtinCode, code.deprecatedBuiltinCode))
        for code in model.entry.operatorCodes or ()
    ]
    fields = {"subgraphs": graphs, "operatorCodes": codes, "signatureDefs": [signature]}
    data = pack(changed(model.entry, **fields))
    return data, [alias.name.decode() for alias in inputs]


def _aliases(own: Any, indices: Any, graph: Any) -> list[Any]:
    names = {alias.tensorIndex: alias.name for alias in own or ()}
    return [
        schema.TensorMapT(name=names.get(index) or graph.tensors[index].name, tensorIndex=index)
        for index in map(int, indices)
    ]
