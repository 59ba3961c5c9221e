"""Damaged bytes give one of our errors, or run. They never crash, hang or exhaust memory."""

import functools
import struct

import numpy as np
import pytest
from ethosu import mlw_codec

from oprig_simulators import Corrupt, SimulatorError, Unsupported, ethosu
from oprig_simulators.ethosu.weights import standard_codec
from tests.simulators.ethosu import families
from tests.simulators.ethosu.graphs import Graph
from tests.simulators.ethosu.streams import U55, U65, U85, Edited

FLIPS = 100


def compiled(family, npu):
    g = Graph(1)
    return Edited(g, family(g, npu == U85), npu)


def test_every_truncation():
    blob = compiled(families.tables, U55).blob
    for length in range(len(blob)):
        with pytest.raises(Corrupt):
            ethosu.load(blob[:length])


@pytest.mark.parametrize(
    ("old", "new", "error", "message"),
    [
        (b"vela_bin_stream", b"tosa_bin_stream", Corrupt, "not an Ethos-U delegate blob"),
        (b"weight_data", b"weight_date", Corrupt, "unexpected block 'weight_date'"),
        (b"outputs", b"inputs\0", Corrupt, "unexpected block 'inputs'"),
        (b"COP1", b"COPY", Corrupt, "does not start with COP1"),
        (b"COP1", b"COP2", Unsupported, "COP2"),
        (struct.pack("<I", 0x1807), struct.pack("<I", 0x1809), Unsupported, "0x00001809"),
    ],
)
def test_damaged_container(old, new, error, message):
    with pytest.raises(error, match=message):
        ethosu.load(compiled(families.tables, U55).blob.replace(old, new, 1))


def test_trailing_bytes():
    with pytest.raises(Corrupt, match="does not end with"):
        ethosu.load(compiled(families.tables, U55).blob + bytes(16))


@pytest.mark.parametrize(
    ("family", "npu"),
    [
        *((family, U55) for family in (families.depthwise, families.quantized_arithmetic)),
        (families.pooling, U55),
        (families.tables, U55),
        (families.fully_connected, U65),
        (families.fully_connected, U85),
        (families.matmul, U85),
        (families.resize, U85),
        (families.argmax, U85),
        (families.logic, U85),
        (families.gather_and_scatter, U85),
        (families.condition, U85),
    ],
)
def test_flipped_bits(family, npu):
    program = compiled(family, npu)
    stream = ethosu.load(program.blob).command_stream
    start = program.blob.index(stream)
    rng = np.random.default_rng(0)
    refusals = 0
    for _ in range(FLIPS):
        damaged = bytearray(program.blob)
        # Weights are most of a blob, so the commands get a share of their own.
        low, high = (start, start + len(stream)) if rng.random() < 0.7 else (0, len(damaged))
        for at in rng.integers(low, high, rng.integers(1, 4)):
            damaged[at] ^= 1 << int(rng.integers(8))
        try:
            ethosu.run(bytes(damaged), program.inputs)
        except SimulatorError:
            refusals += 1
    assert refusals > FLIPS // 3


@pytest.fixture(params=[False, True], ids=["numpy", "numba"])
def decode(request):
    return functools.partial(standard_codec.decode, with_numba=request.param)


@pytest.mark.parametrize("spread", [0.4, 3, 30, 300])
@pytest.mark.parametrize("density", [1, 0.5, 0.02])
def test_weight_streams_from_velas_encoder(decode, spread, density):
    rng = np.random.default_rng(0)
    for count in (1, 11, 500, 34_000):
        weights = rng.laplace(0, spread, count).round().clip(-255, 255) * (
            rng.random(count) < density
        )
        weights = weights.astype(int).tolist()
        assert decode(bytes(mlw_codec.encode(weights))).tolist() == weights


@pytest.mark.parametrize("density", [1, 0.3])
def test_a_cut_weight_stream(decode, density):
    rng = np.random.default_rng(0)
    weights = rng.normal(0, 20, 400).astype(int) * (rng.random(400) < density)
    stream = bytes(mlw_codec.encode(weights.tolist())).rstrip(b"\xff")
    for length in range(1, len(stream) - 1):
        with pytest.raises(Corrupt):
            decode(stream[:length])


@pytest.mark.parametrize("density", [1, 0.6, 0.05])
@pytest.mark.parametrize("spread", [0.6, 30])
def test_both_decoders_make_the_same_of_a_damaged_weight_stream(spread, density):
    def outcome(stream, with_numba):
        try:
            return standard_codec.decode(stream, with_numba=with_numba).tobytes()
        except Corrupt as error:
            return str(error)

    rng = np.random.default_rng(0)
    weights = rng.normal(0, spread, 900).round().astype(int) * (rng.random(900) < density)
    stream = bytes(mlw_codec.encode(weights.tolist()))
    outcomes = set()
    for _ in range(FLIPS):
        damaged = bytearray(stream)
        damaged[rng.integers(len(stream))] ^= 1 << int(rng.integers(8))
        outcomes.add(plain := outcome(bytes(damaged), False))
        assert outcome(bytes(damaged), True) == plain
    assert {type(each) for each in outcomes} == {bytes, str}
