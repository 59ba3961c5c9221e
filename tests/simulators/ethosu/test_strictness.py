"""Each program here has one thing wrong with it, and gets an error that names it."""

import struct

import numpy as np
import pytest

from oprig_simulators import Fault, Unsupported, ethosu
from tests.simulators.ethosu import families
from tests.simulators.ethosu.graphs import Graph
from tests.simulators.ethosu.streams import U55, U65, U85, Edited, values_of


def table(npu):
    g = Graph()
    return Edited(g, [g.table(g.input([1, 4, 4, 16], "int8"))], npu)


def convolution(npu):
    g = Graph()
    weights = g.constant(g.random([16, 3, 3, 16], "int8", (-127, 127)), "int8")
    sums = g.convolve("CONV2D", g.input([1, 6, 6, 16], "int8"), weights, pad=[1] * 4)
    return Edited(g, [g.rescale(sums, "int8", 1 / 1000)], npu)


def pooling(npu, name="MAX_POOL2D", stride=1):
    g = Graph()
    x = g.input([1, 9, 9, 64], "int16")
    return Edited(g, [g.pool(name, x, [3, 3], stride=[stride] * 2, pad=[1] * 4)], npu)


def words(npu, name, a, b):
    g = Graph()
    a, b = (g.given(np.array([value, 1], np.int32)) for value in (a, b))
    return Edited(g, [g.multiply(a, b) if name == "MUL" else g.elementwise(name, a, b)], npu)


def gather(index):
    g = Graph()
    operands = [g.input([1, 5, 4], "int8"), g.given(np.array([[0, index]], np.int32))]
    return Edited(g, [g.op("GATHER", operands, [1, 2, 4], "int8")], U85)


def refused(program, error, message, **options):
    with pytest.raises(error, match=message):
        program.run(**options)


@pytest.mark.parametrize("npu", [U55, U85])
def test_an_edit_that_changes_nothing_is_accepted(npu):
    edited = convolution(npu).set("OP_CONV", IFM_REGION=1, IFM_PAD_TOP=1)
    assert edited.blob != convolution(npu).blob
    assert (edited.run() == convolution(npu).run()).all()


@pytest.mark.parametrize("npu", [U55, U85])
@pytest.mark.parametrize(
    ("registers", "error", "message"),
    [
        ({"IFM_BASE0": 1 << 20}, Fault, "the IFM covers bytes 1048576 to .* of scratch memory"),
        ({"OFM_BASE0": 1 << 20}, Fault, "the OFM covers bytes 1048576 to .* of scratch memory"),
        ({"IFM_STRIDE_Y": -4096}, Fault, "the IFM covers bytes -"),
        ({"IFM_REGION": 2, "IFM_BASE0": 65536}, Fault, "address 65536 of fast .* nothing wrote"),
        ({"OFM_REGION": 0}, Fault, "the OFM writes to address .* of the constants"),
        ({"OFM_REGION": 5}, Fault, "OFM_REGION names region 5"),
        ({"OFM_HEIGHT_M1": 65535, "OFM_WIDTH_M1": 65535}, Fault, "more elements than all memory"),
        ({"OFM_STRIDE_X": 8}, Unsupported, "the OFM overlaps itself"),
        ({"OFM_DEPTH_M1": 7}, Fault, "weight stream holds .* but the operation takes"),
        ({"WEIGHT_BASE": 8}, Fault, "WEIGHT_BASE 8 .* multiples of 16"),
        ({"WEIGHT_LENGTH": 64}, Fault, "weight stream"),
        ({"SCALE_LENGTH": 16}, Fault, "too short for 16 channels"),
        ({"KERNEL_STRIDE": {"decomposition": "D4X4"}}, Unsupported, "decomposition D4X4"),
        ({"KERNEL_STRIDE": {"stride_x_lsb": 1, "stride_x_msb": 1}}, Unsupported, "stride of 4"),
        ({"OFM_PRECISION": {"scale_mode": "GLOBAL"}}, Unsupported, "scale_mode GLOBAL"),
        ({"IFM_UPSCALE": 3}, Unsupported, "IFM_UPSCALE with mode 3"),
        ({"ACTIVATION_MIN": 9, "ACTIVATION_MAX": 8}, Unsupported, "MIN 9 above ACTIVATION_MAX 8"),
        ({"IFM_PRECISION": {"activation_precision": "B32"}}, Unsupported, "a 32-bit IFM"),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_bad_register(npu, registers, error, message):
    refused(convolution(npu).set("OP_CONV", **registers), error, message)


@pytest.mark.parametrize(
    ("word", "message"),
    [(0x0000_03FF, "opcode 0x03ff at byte 0"), (0x8000_010F, "IFM_REGION with reserved bits")],
)
def test_unknown_command(word, message):
    refused(table(U55).splice(0, 0, struct.pack("<I", word)), Unsupported, message)


def test_a_command_of_another_npu():
    resize = struct.pack("<I", 7)
    refused(table(U55).splice(0, 0, resize), Unsupported, "opcode 0x0007")


def test_an_error_names_the_operation_and_its_place():
    program = pooling(U55).set("OP_POOL", OFM_REGION=0)
    refused(program, Fault, f"^OP_POOL MAX at byte {program.offset('OP_POOL')} of the command")


@pytest.mark.parametrize("npu", [U55, U85])
@pytest.mark.parametrize(
    ("removed", "message"),
    [
        ("OP_STOP", "ends without OP_STOP"),
        ("OP_DMA_START", "the lookup table reads .* which nothing wrote"),
        ("IFM_ZERO_POINT", "register IFM_ZERO_POINT, which nothing set"),
    ],
)
def test_missing_command(npu, removed, message):
    refused(table(npu).remove(removed), Fault, message)


def test_an_output_that_is_only_partly_written():
    refused(convolution(U55).set("OP_CONV", OFM_HEIGHT_M1=4), Fault, "output 0 reads .* nothing")


def test_a_copy_does_not_launder_unwritten_bytes():
    g = Graph()
    x = g.input([1, 1, 1, 16], "int8")
    program = Edited(
        g, [g.op("TILE", [g.table(x), g.shape([1, 32, 1, 1])], [1, 32, 1, 16], "int8")], U85
    )
    # The table now comes from scratch memory, where only the input has been written.
    (address,) = (tensor.offset for tensor in ethosu.load(program.blob).inputs)
    program.set("OP_DMA_START", 0, DMA0_SRC_REGION={"region": 1}, DMA0_SRC=max(address - 240, 0))
    refused(program, Fault, "the lookup table reads .* nothing wrote")


def test_fast_scratch_is_no_larger_than_the_board_has():
    program = convolution(U85).set("OP_CONV", OFM_REGION=2, OFM_BASE0=4096)
    refused(program, Fault, "fast scratch memory, which has 4096 bytes", fast_scratch_size=4096)


@pytest.mark.parametrize("npu", [U55, U85])
def test_a_window_may_not_write_over_its_input(npu):
    program = pooling(npu)
    (address,) = values_of(program.blob, "IFM_BASE0", "addr")
    refused(program.set("OP_POOL", OFM_BASE0=address), Fault, "overwrites inputs")


def test_a_transposition_may_not_write_over_its_input():
    program = table(U85).set("OP_POOL", OFM_PRECISION={"activation_transpose": "WHC"})
    refused(program, Fault, "overwrites inputs")


def test_a_transfer_may_not_overlap_its_source():
    scratch = {"region": 1, "region_mode": "EXTERNAL"}
    program = table(U85).set("OP_DMA_START", DMA0_SRC_REGION=scratch, DMA0_DST_REGION=scratch)
    program.set("OP_DMA_START", DMA0_SRC=0, DMA0_DST=16, DMA0_LEN=64)
    refused(program, Unsupported, "overlaps the source")


@pytest.mark.parametrize(
    ("registers", "message"),
    [({"IFM_BASE0": 1}, "starts at 1, not a multiple of 2"), ({"IFM_STRIDE_X": 127}, "stride 127")],
)
def test_misaligned_feature_map(registers, message):
    refused(pooling(U55).set("OP_POOL", **registers), Fault, message)


@pytest.mark.parametrize(("npu", "register"), [(U55, "DMA0_SRC"), (U65, "DMA0_LEN")])
def test_misaligned_transfer(npu, register):
    refused(table(npu).set("OP_DMA_START", **{register: 8}), Fault, f"{register} is 8, not a mul")


@pytest.mark.parametrize("npu", [U55, U85])
@pytest.mark.parametrize("name", ["MAX_POOL2D", "AVG_POOL2D"])
def test_a_window_of_padding_alone(npu, name):
    refused(pooling(npu, name).set("OP_POOL", IFM_PAD_TOP=3), Fault, "holds only padding")


def test_kept_accumulators_that_nothing_wrote():
    program = pooling(U85).set("OP_POOL", ACC_FORMAT={"acc_input": "KEEP"})
    refused(program, Fault, "keeps accumulators that nothing wrote")


def test_kept_accumulators_must_fit_one_block():
    program = pooling(U85, stride=4).set("OP_POOL", 1, OFM_BLK_HEIGHT_M1=0)
    refused(program, Fault, "keeps accumulators for an OFM of .* in a block of")


def test_blocks_that_split_a_brick():
    program = pooling(U85).set("OP_POOL", OFM_BLK_DEPTH_M1=23)
    assert (program.run() == pooling(U85).run()).all()
    program.set("OP_POOL", IFM_PRECISION={"activation_format": "NHCWB16"})
    refused(program, Unsupported, "blocks of depth 24, which split the IFM's bricks")


def test_a_chaining_buffer_that_nothing_wrote():
    program = table(U85).set("OP_POOL", IFM_PRECISION={"activation_storage": "CHAINED"})
    refused(program, Fault, "chaining buffer 1, which nothing wrote")


def test_a_table_in_banks_that_a_small_u55_has_reused():
    g = Graph()
    x = g.input([1, 4, 4, 16], "int8")
    pooled = g.pool("MAX_POOL2D", g.table(x), [2, 2])
    program = Edited(g, [pooled, g.table(pooled)], "ethos-u55-32").remove("OP_DMA_START")
    refused(program, Unsupported, "banks that another operation may have overwritten")


def test_two_cores_must_be_switched_on():
    program = convolution(U65).set("OP_CONV", PARALLEL_MODE="SINGLE_CORE")
    refused(program, Unsupported, "PARALLEL_MODE with parallel_mode SINGLE_CORE")


@pytest.mark.parametrize(
    ("npu", "name", "a", "b", "error", "message"),
    [
        (U55, "MUL", 2**20, 2**20, Unsupported, "overflow of the OFM"),
        (U55, "LOGICAL_LEFT_SHIFT", 3, 31, Unsupported, "overflow of the OFM"),
        (U55, "ADD", 2**31 - 1, 1, Unsupported, "overflow of the OFM"),
        (U85, "ADD", 2**31 - 1, 1, Unsupported, "overflow of the OFM"),
        (U85, "LOGICAL_LEFT_SHIFT", 1, 32, Unsupported, "a shift by 32"),
        (U85, "INTDIV", 1, 0, Fault, "division by zero"),
    ],
)
def test_bad_operands(npu, name, a, b, error, message):
    refused(words(npu, name, a, b), error, message)


@pytest.mark.parametrize(
    ("npu", "register", "value"),
    [(U55, "IFM", 1), (U85, "IFM2", 1), (U85, "OFM", 200)],
)
def test_a_zero_point_that_the_type_cannot_have(npu, register, value):
    program = words(npu, "ADD", 1, 1).set("OP_ELEMENTWISE", **{f"{register}_ZERO_POINT": value})
    refused(program, Unsupported, f"zero point of {value} for an {register} of int32")


@pytest.mark.parametrize(("npu", "name"), [(U55, "MAX_POOL2D"), (U85, "AVG_POOL2D")])
def test_pooling_of_words(npu, name):
    program = pooling(npu, name).set("OP_POOL", IFM_PRECISION={"activation_precision": "B32"})
    refused(program, Unsupported, "a 32-bit IFM")


@pytest.mark.parametrize("index", [-1, 5])
def test_an_index_outside_the_tensor(index):
    refused(gather(index), Fault, f"index {index} is outside 0 to 4")


def test_a_branch_into_a_command():
    g = Graph()
    program = Edited(g, families.condition(g, True), U85)
    for index in (0, 1):
        program.change("OP_BRANCH", index, branch_target=2)
    refused(program, Fault, "no command starts at its target, byte 2")


def test_a_loop_that_never_ends():
    g = Graph()
    program = Edited(g, families.condition(g, True), U85)
    program.change(
        "OP_BRANCH", 0, branch_cond="ALWAYS", branch_target=program.offset("OP_BRANCH", 0)
    )
    refused(program, Fault, "the loop never ends")


@pytest.mark.parametrize(
    ("inputs", "message"),
    [([], "takes 1 inputs, not 0"), ([np.zeros(255, np.int8)], "input 0 has 255 bytes, not 256")],
)
def test_wrong_inputs(inputs, message):
    with pytest.raises(Fault, match=message):
        ethosu.run(table(U55).blob, inputs)


def test_a_short_transfer_on_the_u55_leaves_the_rest_of_its_word_unwritten():
    """The table's own bytes are copied over the input, which the pooling then reads."""
    scratch = {"region": 1, "region_mode": "EXTERNAL"}
    (address,) = values_of(table(U55).blob, "IFM_BASE0", "addr")
    program = table(U55).set("OP_DMA_START", DMA0_DST_REGION=scratch, DMA0_DST=address, DMA0_LEN=3)
    refused(program, Fault, f"reads address {address + 3} of scratch memory, which nothing wrote")
