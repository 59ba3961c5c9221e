"""Applies a job's `rewrites` to a `.tflite`. The reference is still the file as it was."""

from collections.abc import Mapping

import numpy as np

from oprig.job.rewrites import RewriteName
from oprig.spelling import quote, unknown
from oprig_workers.frontends.tflite.model import PLAN, Op, TfliteModel, load, schema
from oprig_workers.frontends.tflite.writing import changed, pack
from oprig_workers.messages.stop import Stop


def rewritten(model: TfliteModel, rewrites: Mapping[str, RewriteName]) -> TfliteModel:
    """A key of `rewrites` names an op's result."""
    for name, rewrite in rewrites.items():
        ops = {model.name_of(op): op for op in model.main.ops}
        if name not in ops:
            raise Stop("invalid_job", f"rewrites: {unknown('layer', name, ops)}")
        applies, apply = FORMS[rewrite]
        if not applies(model, ops[name]):
            raise Stop("invalid_job", f"the rewrite {rewrite} cannot be applied to {quote(name)}")
        model = load(apply(model, ops[name]))
    return model


def undoing(model: TfliteModel, first: Op) -> Op | None:
    """Returns the TRANSPOSE that alone reads this one, and puts its axes back."""
    readers = [op for op in model.main.ops if set(first.outputs) & set(op.inputs)]
    if [op.name for op in (first, *readers)] != ["TRANSPOSE"] * 2:
        return None
    (second,) = readers
    source, one, other = first.inputs[0], first.inputs[1], second.inputs[1]
    if not (source and one and other and one.data and other.data):
        return None
    there, back = (np.frombuffer(axes.data or b"", axes.dtype) for axes in (one, other))
    is_returned = not {*first.outputs, *second.outputs}.isdisjoint(model.main.outputs)
    cancel = np.array_equal(there[back] % len(there), np.arange(len(there)))
    return (
        second
        if cancel and source.qparams == second.outputs[0].qparams and not is_returned
        else None
    )


def _drop_transposes(model: TfliteModel, first: Op) -> bytes:
    second, source = undoing(model, first), first.inputs[0]
    assert second is not None
    assert source is not None
    result = second.outputs[0].index
    operators = [
        changed(op.entry, inputs=[source.index if at == result else at for at in op.entry.inputs])
        for op in model.main.ops
        if op not in (first, second)
    ]
    main, *others = model.entry.subgraphs
    return pack(changed(model.entry, subgraphs=[changed(main, operators=operators), *others]))


def can_pool_after(model: TfliteModel, op: Op) -> bool:
    return len(op.outputs) == 1 and len(op.outputs[0].shape) == 4 and bool(op.outputs[0].qparams)


def _pool_after(model: TfliteModel, op: Op) -> bytes:
    """The op writes a new tensor, from which a pool of one pixel fills the old one."""
    main, *others = model.entry.subgraphs
    (result,), codes, inner = op.outputs, model.entry.operatorCodes, len(main.tensors)
    number = schema.BuiltinOperator.MAX_POOL_2D
    code = schema.OperatorCodeT(deprecatedBuiltinCode=number, builtinCode=number, version=3)
    pool = schema.OperatorT(
        opcodeIndex=len(codes),
        inputs=[inner],
        outputs=[result.index],
        builtinOptionsType=schema.BuiltinOptions.Pool2DOptions,
        builtinOptions=schema.Pool2DOptionsT(strideW=1, strideH=1, filterWidth=1, filterHeight=1),
    )
    operators, at = list(main.operators), model.main.ops.index(op)
    operators[at : at + 1] = [changed(op.entry, outputs=[inner]), pool]
    tensors = [*main.tensors, changed(result.entry, name=f"{result.name}/unpooled".encode())]
    graph = changed(main, tensors=tensors, operators=operators)
    # An arena that was planned for the file has no place for the new tensor.
    metadata = [item for item in model.entry.metadata or () if item.name != PLAN]
    fields = {"subgraphs": [graph, *others], "operatorCodes": [*codes, code], "metadata": metadata}
    return pack(changed(model.entry, **fields))


FORMS = {
    "drop_transposes": (undoing, _drop_transposes),
    "pool_after": (can_pool_after, _pool_after),
}
