"""Whatever the bytes, a run ends in outputs or in one of our errors."""

import struct
from collections import Counter

import numpy as np
import pytest
from tosa.TosaGraph import TosaGraph

from oprig_simulators import Corrupt, Fault, SimulatorError, tosa, tosa_reference
from oprig_simulators.tosa import interpreter
from oprig_simulators.tosa.dtypes import INT4, INT8
from oprig_simulators.tosa.operators import OPERATORS
from tests.simulators.tosa.calls import convolution, ones
from tests.simulators.tosa.graphs import Builder, build
from tests.simulators.tosa.programs import collatz
from tests.simulators.tosa.random_calls import GENERATORS, Draw, random_call

# What sizes, offsets and enumerations are least likely to survive.
WORDS = np.int32([0, 1, 2, 3, 4, 7, 8, 64, 1 << 16, 1 << 28, (1 << 31) - 1, -1, -4, -(1 << 31)])


def sample(name, draw):
    if name == "control flow":
        return collatz(), [np.int32([6]), np.int32([0])]
    return build(random_call(draw, name, *draw.choice(*OPERATORS[name].forms)))


def damaged(draw, blob):
    data = np.frombuffer(blob, np.uint8).copy()
    words = data[: len(data) // 4 * 4].view(np.int32)
    for _ in range(draw.integer(1, 2)):
        way = draw.choice("bit", "word", "copy")
        if way == "bit":
            data[draw.integer(0, len(data) - 1)] ^= 1 << draw.integer(0, 7)
        else:
            source = WORDS if way == "word" else words
            words[draw.integer(0, len(words) - 1)] = draw.rng.choice(source)
    return data.tobytes()


@pytest.mark.parametrize("name", [*GENERATORS, "control flow"])
def test_random_damage_ends_in_outputs_or_our_errors(name, monkeypatch):
    monkeypatch.setattr(interpreter, "MAX_BLOCK_CALLS", 200)
    draw, endings = Draw(name), Counter()
    for _ in range(4):
        blob, inputs = sample(name, draw)
        for _ in range(50):
            broken = damaged(draw, blob)
            try:
                outputs = tosa.run(broken, inputs)
            except SimulatorError as error:
                endings[type(error)] += 1
            else:
                declared = [(spec.dtype, spec.shape) for spec in tosa.load(broken).outputs]
                assert [(array.dtype, array.shape) for array in outputs] == declared
    # The damage reaches both the reader and the checks behind it.
    assert endings[Corrupt]
    assert endings[Fault]


@pytest.mark.parametrize("name", ["CONV2D", "RESIZE", "control flow"])
def test_a_file_that_is_cut_short_is_corrupt(name):
    blob, inputs = sample(name, Draw(name))
    # After the last string's terminator come up to three bytes of padding.
    for length in range(len(blob) - 4):
        with pytest.raises(Corrupt):
            tosa.run(blob[:length], inputs)


@pytest.mark.parametrize("simulator", [tosa, tosa_reference])
@pytest.mark.parametrize(
    "blob", [b"", b"PK\x03\x04" * 9, b"\0\0\0\0TOSA", b"\xff" * 4 + b"TOSA" * 9]
)
def test_other_bytes_are_corrupt(simulator, blob):
    with pytest.raises(Corrupt):
        simulator.run(blob, [])


def test_vectors_that_overlap_many_times_are_corrupt():
    """Otherwise a small file could describe a graph that takes hours to read."""
    builder = Builder()
    x = builder.input(INT8, [1])
    builder.output(builder.apply("CONCAT", [x] * 500, INT8, [500], axis=0))
    for _ in range(100):
        builder.apply("IDENTITY", [x], INT8, [1])
    blob = bytearray(builder.serialize())
    block = TosaGraph.GetRootAs(blob).Regions(0).Blocks(0)
    concat = block.Operators(0)._tab.Pos
    slots = block._tab.Vector(block._tab.Offset(6))
    for slot in range(slots, slots + 4 * block.OperatorsLength(), 4):
        struct.pack_into("<I", blob, slot, concat - slot)
    with pytest.raises(Corrupt, match="vectors overlap"):
        tosa.load(bytes(blob))


def test_int4_has_no_minus_eight():
    call = convolution("CONV2D", ones(INT8, 1, 1, 1, 16), ones(INT4, 1, 1, 1, 16), (1, 1, 1, 1))
    blob, inputs = build(call)
    with pytest.raises(Corrupt, match="INT4 data holds -8"):
        tosa.run(blob.replace(b"\x11" * 8, b"\x11" * 7 + b"\x81"), inputs)
