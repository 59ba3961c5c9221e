"""Small graphs of several blocks."""

from oprig_simulators.tosa.dtypes import BOOL, INT8, INT32
from tests.simulators.tosa.graphs import Builder


def branch(condition=(BOOL, [1]), else_graph="subtract", out_shape=(2,)):
    """`a // b if condition else a - b`."""
    builder = Builder()
    inputs = [builder.input(*condition), builder.input(INT32, [2]), builder.input(INT32, [2])]
    blocks = {"then_graph": "divide", "else_graph": else_graph}
    builder.output(builder.apply("COND_IF", inputs, INT32, out_shape, **blocks))
    for name, operator in (("divide", "INTDIV"), ("subtract", "SUB")):
        builder.start_block(name)
        operands = [builder.input(INT32, [2]) for _ in range(2)]
        builder.output(builder.apply(operator, operands, INT32, [2]))
    return builder.serialize()


def loop(step, body_graph="body"):
    """`while n > 0: n += step`."""
    builder = Builder()
    blocks = {"cond_graph": "cond", "body_graph": body_graph}
    builder.output(builder.apply("WHILE_LOOP", [_number(builder)], INT32, [1], **blocks))
    builder.start_block("cond")
    builder.output(_with_constant(builder, "GREATER", _number(builder), 0, BOOL))
    builder.start_block("body")
    builder.output(_with_constant(builder, "ADD", _number(builder), step))
    return builder.serialize()


def collatz():
    """`while n > 1: n, steps = 3 * n + 1 if n & 1 else n // 2, steps + 1`."""
    builder = Builder()
    state = [_number(builder), _number(builder)]
    outputs = [builder.tensor(INT32, [1]) for _ in state]
    builder.operator("WHILE_LOOP", state, outputs, cond_graph="cond", body_graph="body")
    builder.output(*outputs)

    builder.start_block("cond")
    n, _ = _number(builder), _number(builder)
    builder.output(_with_constant(builder, "GREATER", n, 1, BOOL))

    builder.start_block("body")
    n, steps = _number(builder), _number(builder)
    is_odd = _with_constant(builder, "EQUAL", _with_constant(builder, "BITWISE_AND", n, 1), 1, BOOL)
    n = builder.apply("COND_IF", [is_odd, n], INT32, [1], then_graph="odd", else_graph="even")
    builder.output(n, _with_constant(builder, "ADD", steps, 1))

    builder.start_block("odd")
    factors = [_number(builder), builder.const(INT32, [3]), builder.const(INT8, [0])]
    builder.output(_with_constant(builder, "ADD", builder.apply("MUL", factors, INT32, [1]), 1))

    builder.start_block("even")
    builder.output(_with_constant(builder, "INTDIV", _number(builder), 2))
    return builder.serialize()


def _number(builder):
    return builder.input(INT32, [1])


def _with_constant(builder, operator, operand, constant, out_t=INT32):
    return builder.apply(operator, [operand, builder.const(INT32, [constant])], out_t, [1])
