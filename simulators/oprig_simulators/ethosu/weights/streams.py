"""Fetches an operation's weight streams, decodes them and puts their channels together."""

from typing import NamedTuple

import numpy as np

from oprig_simulators.errors import Fault
from oprig_simulators.ethosu.integers import round_up
from oprig_simulators.ethosu.kernel import Kernel
from oprig_simulators.ethosu.machine import Machine
from oprig_simulators.ethosu.memory import Span
from oprig_simulators.ethosu.weights import compiled, fast_codec, standard_codec
from oprig_simulators.ethosu.weights.order import WeightOrder, Weights, weight_order

_STREAMS = ("WEIGHT", "WEIGHT1", "WEIGHT2", "WEIGHT3")

# Each of the U85's decoders takes this many channels in turn.
_U85_INTERLEAVE = 4


class Filter(NamedTuple):
    weights: Weights
    """The axes are kernel row, kernel column, IFM channel and OFM channel."""
    gain: int
    """This is the largest sum of one OFM channel's magnitudes."""


def read_weights(machine: Machine, kernel: Kernel, *, depthwise: bool) -> Filter:
    npu = machine.npu
    # Whether a global scale comes with the stream's biases is unknown: Vela never asks for one.
    machine.registers.require("OFM_PRECISION", "scale_mode", "PER_CHANNEL")
    order = weight_order(machine, kernel, depthwise=depthwise)
    fast = npu.is_u85 and machine.registers.choice("WEIGHT_FORMAT", "weight_format") == "FWD"
    streams = tuple(_fetch(machine, name) for name in _STREAMS[: 1 if fast else npu.weight_streams])
    key = order, fast, streams
    if key in machine.earlier_weights:
        machine.decoded_weights[key] = machine.earlier_weights[key]
    elif key not in machine.decoded_weights:
        if fast:
            decoded = _deal_out(order, npu.weight_streams, streams[0])
        else:
            with_numba = compiled.pays_off(len(machine.regions[0].in_use))
            decoded = [standard_codec.decode(stream, with_numba=with_numba) for stream in streams]
        merge = _merge_decoders if npu.is_u85 else _merge_cores
        weights = merge(order, decoded)
        gain = int(np.abs(weights).sum((0, 1, 2), np.int64).max())
        machine.decoded_weights[key] = Filter(weights, gain)
    found: Filter = machine.decoded_weights[key]
    return found


def _fetch(machine: Machine, name: str) -> bytes:
    length = machine.registers.number(f"{name}_LENGTH")
    if length == 0:
        return b""
    address = machine.registers.number(f"{name}_BASE")
    if address % 16 or length % 16:
        raise Fault(f"{name}_BASE {address} and {name}_LENGTH {length} must be multiples of 16")
    region = machine.region("WEIGHT_REGION")
    return machine.consult(region, Span.of_bytes(address, length), "the weight stream").tobytes()


def _deal_out(order: WeightOrder, decoders: int, stream: bytes) -> list[Weights]:
    """The fast format has one stream, in which the decoders' shares take turns."""
    share = _decoder_share(order, decoders)
    weights = fast_codec.decode(stream, share.stream_length() * decoders)
    turn = share.ofm_microblock * share.ifm_microblock * share.tap_group
    return [part.ravel() for part in weights.reshape(-1, decoders, turn).transpose(1, 0, 2)]


def _decoder_share(order: WeightOrder, decoders: int) -> WeightOrder:
    return order.for_channels(
        round_up(order.ofm_depth, order.ofm_microblock) // decoders,
        order.ofm_block // decoders,
        order.ofm_microblock // decoders,
    )


def _merge_decoders(order: WeightOrder, streams: list[Weights]) -> Weights:
    share = _decoder_share(order, len(streams))
    parts = [share.arrange(stream) for stream in streams]
    if len(parts) == 1:
        return parts[0][..., : order.ofm_depth]
    leading = parts[0].shape[:3]
    merged: Weights = np.stack(
        [part.reshape(*leading, -1, _U85_INTERLEAVE) for part in parts], axis=4
    )
    return merged.reshape(*leading, -1)[..., : order.ofm_depth]


def _merge_cores(order: WeightOrder, streams: list[Weights]) -> Weights:
    cores = len(streams)
    if cores == 1:
        return order.arrange(streams[0])
    parts = [
        order.for_channels(
            len(range(core, order.ofm_depth, cores)),
            len(range(core, order.ofm_block, cores)),
            order.ofm_microblock,
        ).arrange(stream)
        for core, stream in enumerate(streams)
    ]
    merged = np.empty((*parts[0].shape[:3], order.ofm_depth), np.int16)
    for core, part in enumerate(parts):
        merged[..., core::cores] = part
    return merged
