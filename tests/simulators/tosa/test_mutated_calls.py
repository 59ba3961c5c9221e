"""Valid calls with one thing changed. What we still run, the reference model must run alike.

The converse does not hold: that model leaves out some of the specification's conditions.
"""

from dataclasses import replace

import numpy as np
import pytest

from oprig_simulators import Fault, tosa, tosa_reference
from oprig_simulators.tosa.dtypes import INT4, SHAPE
from oprig_simulators.tosa.operators import OPERATORS
from tests.simulators.tosa.graphs import Value, build, value
from tests.simulators.tosa.random_calls import GENERATORS, Draw, random_call


def near_shape(draw, shape):
    axis = draw.integer(0, len(shape))
    before, here, after = shape[:axis], shape[axis : axis + 1], shape[axis + 1 :]
    return (*before, *draw.choice((), (1, *here), (sum(here) + 1,), (1,)), *after)


def near(draw, setting):
    if isinstance(setting, bool):
        return not setting
    if isinstance(setting, str):
        return setting
    steps = draw.rng.choice([-2, -1, 0, 0, 0, 0, 1, 2], np.shape(setting))
    return (setting + steps).tolist()


def change_output(draw, call):
    return replace(call, outputs=[(t, near_shape(draw, shape)) for t, shape in call.outputs])


def change_operand(draw, call):
    operands = list(call.operands)
    position = draw.integer(0, len(operands) - 1)
    type_, array = operands[position].type, operands[position].array
    if type_ is SHAPE:
        operands[position] = value(SHAPE, near(draw, array))
    elif draw.flag():
        operands[position] = Value(type_, np.resize(array, near_shape(draw, array.shape)))
    else:
        operands[position] = draw.tensor(type_, array.shape, bits=32)
    return replace(call, operands=operands)


def change_attribute(draw, call):
    names = [name for name in call.attributes if name not in ("min_val", "max_val")]
    if not names:
        return change_operand(draw, call)
    name = draw.choice(*names)
    return replace(call, attributes=call.attributes | {name: near(draw, call.attributes[name])})


@pytest.mark.parametrize("name", GENERATORS)
def test_we_run_nothing_that_the_reference_model_refuses(name):
    forms = [form for form in OPERATORS[name].forms if INT4 not in form[1]]
    accepted, refusals = [], 0
    for seed in range(40):
        draw = Draw(name, seed)
        change = draw.choice(change_output, change_operand, change_attribute)
        with np.errstate(all="ignore"):
            call = change(draw, random_call(draw, name, *draw.choice(*forms)))
        try:
            tosa.run(*build(call, narrow_int48=True))
        except Fault:
            refusals += 1
        else:
            accepted.append(call)
    assert accepted
    assert refusals

    graph = build(*accepted, narrow_int48=True)
    for ours, theirs in zip(tosa.run(*graph), tosa_reference.run(*graph), strict=True):
        if ours.dtype.kind in "ib":
            np.testing.assert_array_equal(ours, theirs, strict=True)
