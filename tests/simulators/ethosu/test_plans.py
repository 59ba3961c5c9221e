"""A later sample follows the plan that the first one left, and is checked as strictly."""

import struct

import numpy as np
import psutil
import pytest

from oprig_simulators import Fault, SimulatorError, Unsupported, ethosu
from oprig_simulators.ethosu import interpreter
from oprig_simulators.ethosu.commands import Repeats, decode_folded
from oprig_simulators.ethosu.weights import standard_codec
from tests.simulators.ethosu import families
from tests.simulators.ethosu.graphs import Graph
from tests.simulators.ethosu.streams import U55, U65, U85, Edited, values_of
from tests.simulators.ethosu.test_strictness import convolution, gather, table, words
from tools.conformance import vela


def stream_in(scratch, blob):
    network = ethosu.load(blob)
    return ethosu.Stream(network.hardware, network.command_stream, network.constants, scratch)


@pytest.mark.parametrize("npu", [U55, U65, U85])
def test_a_later_sample_reads_no_command_and_decodes_no_weight(npu, monkeypatch):
    program = convolution(npu)
    other = [np.flip(program.inputs[0])]
    (wanted,) = ethosu.Session(program.blob).run(other)
    first = program.run("uint8")
    monkeypatch.delattr(interpreter.StreamInterpreter, "run")
    monkeypatch.delattr(standard_codec, "decode")
    assert (ethosu.run(program.blob, other)[0] == wanted).all()
    assert (first != wanted).any()


@pytest.mark.parametrize(
    ("npu", "name", "bad", "error", "message"),
    [
        (U55, "ADD", 2**31 - 1, Unsupported, "^OP_ELEMENTWISE ADD at byte .* overflow of the OFM"),
        (U85, "LOGICAL_LEFT_SHIFT", 32, Unsupported, "a shift by 32"),
        (U85, "INTDIV", 0, Fault, "division by zero"),
    ],
)
def test_a_later_sample_with_bad_operands(npu, name, bad, error, message):
    program = words(npu, name, 6, 3)
    session = ethosu.Session(program.blob)
    (good,) = session.run(program.inputs)
    with pytest.raises(error, match=message):
        session.run([program.inputs[0], np.array([bad, 1], np.int32)])
    assert (session.run(program.inputs)[0] == good).all()


def test_a_later_sample_has_its_own_indices():
    program = gather(1)
    session, rows = ethosu.Session(program.blob), program.inputs[0]
    for indices in ([0, 1], [4, 2]):
        (got,) = session.run([rows, np.array(indices, np.int32)])
        assert got.tobytes() == rows[0, indices].tobytes()
    with pytest.raises(Fault, match="index 5 is outside"):
        session.run([rows, np.array([0, 5], np.int32)])


def test_a_later_sample_takes_its_own_branch():
    g = Graph()
    program = Edited(g, families.condition(g, True), U85)
    session, results = ethosu.Session(program.blob), set()
    for flag in (False, True, False):
        g.inputs[0][...] = flag
        (got,) = session.run(g.inputs)
        assert (got == ethosu.Session(program.blob).run(g.inputs)[0]).all()
        results.add(got.tobytes())
    assert len(results) == 2


def test_a_later_sample_has_its_own_biases_where_they_are_no_constants():
    program = convolution(U55)
    (address,) = values_of(program.blob, "IFM_BASE0", "addr")
    program.set("OP_CONV", SCALE_REGION=1, SCALE_BASE=address)
    session = ethosu.Session(program.blob)
    for bias in (5, 9):
        x = np.zeros(program.inputs[0].size, np.uint8)
        x[:160] = np.frombuffer(16 * struct.pack("<IBIB", bias, 0, 1, 0), np.uint8)
        # No window of the last row reaches those bytes.
        assert session.run([x])[0].reshape(6, -1)[-1].tolist() == [bias] * 96


def test_a_stream_in_its_callers_memory_sees_what_is_written_there_each_time():
    program = table(U55)
    network = ethosu.load(program.blob)
    ((x,), (y,)), data = (network.inputs, network.outputs), program.inputs[0].tobytes()
    arena = ethosu.Region.blank("the arena", network.scratch_size)
    stream = stream_in(arena, program.blob)
    for _ in range(2):
        arena.forget()
        arena.write_bytes(x.offset, data, "the input")
        stream.run()
        assert (arena.read_bytes(y.offset, y.nbytes, "the output") == program.run("uint8")).all()
    arena.forget()
    arena.write_bytes(x.offset, data[:-1], "the input")
    with pytest.raises(Fault, match=f"reads address {x.offset + 255} of the arena, which nothing"):
        stream.run()


def test_a_stream_that_is_too_long_to_plan(monkeypatch):
    monkeypatch.setattr(interpreter, "MAX_STEPS", 1)
    program = table(U55)
    session, x = ethosu.Session(program.blob), program.inputs[0]
    assert (session.run([np.flip(x)])[0] == np.flip(session.run([x])[0])).all()


COPIES = 12


@pytest.fixture(scope="module")
def copy():
    """A blob whose one operation copies 32 bytes of 4,096."""
    g = Graph()
    program = Edited(g, [g.rescale(g.input([1, 1, 128, 16], "int16"), "int16", 0.7)], U55)
    return program.set("OP_POOL", OFM_WIDTH_M1=0)


def outcome_of_copies(copy, sources, targets, *, apart):
    """A wait between the copies changes nothing, but keeps them from being merged."""
    network = ethosu.load(copy.blob)
    stream, at = network.command_stream, copy.offset("OP_POOL")
    wait = struct.pack("<I", 18) if apart else b""
    copies = b"".join(
        struct.pack("<4I", 0x4000, source, 0x4010, target) + stream[at : at + 4] + wait
        for source, target in zip(sources, targets, strict=True)
    )
    stream = stream[:at] + copies + stream[at + 4 :]
    folded = decode_folded(network.hardware, stream).values()
    assert any(isinstance(entry, Repeats) for entry in folded) != apart
    arena = ethosu.Region.blank("the arena", 2048)
    loaded = ethosu.Stream(network.hardware, stream, b"", arena)
    try:
        for sample in (slice(1024), slice(1024, 2048)):
            arena.forget()
            arena.write_bytes(0, copy.inputs[0].tobytes()[sample], "the input")
            loaded.run()
    except SimulatorError as error:
        return type(error), str(error).partition(": ")[2]
    return arena.written(), arena.data.tobytes()


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (64, 2000),
        *((source, 2000) for source in (1, 1010, 1024, 1056, 1500, 2040)),
        *((64, target) for target in (64, 66, 320, 1056, 1060, 2001, 2040)),
    ],
)
def test_many_copies_at_once_do_what_they_do_one_by_one(copy, source, target):
    sources, targets = 32 * np.arange(COPIES), 1024 + 32 * np.arange(COPIES)
    sources[5], targets[5] = source, target
    merged, single = (outcome_of_copies(copy, sources, targets, apart=x) for x in (False, True))
    assert merged == single


@pytest.mark.parametrize("npu", [U55, U65, U85])
def test_the_fast_scratch_that_a_stream_needs(npu):
    g = Graph()
    blob = vela.compile_for(g.serialize(families.network(g, npu == U85)), npu)
    needed = ethosu.fast_scratch_used(blob)
    assert bool(needed) == (npu != U55)
    ethosu.run(blob, g.inputs, fast_scratch_size=needed)
    if needed:
        with pytest.raises(Fault, match=f"to {needed} of fast scratch memory"):
            ethosu.run(blob, g.inputs, fast_scratch_size=needed - 1)


def test_scratch_that_is_never_touched_costs_no_memory():
    program = table(U55)
    arena = ethosu.Region.blank("the arena", 1 << 29)
    stream, (x,) = stream_in(arena, program.blob), ethosu.load(program.blob).inputs
    before = psutil.Process().memory_info().rss
    for _ in range(2):
        arena.forget()
        arena.write_bytes(x.offset, program.inputs[0].tobytes(), "the input")
        stream.run()
    assert psutil.Process().memory_info().rss - before < 1 << 26
