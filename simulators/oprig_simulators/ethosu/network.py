"""Unpacks the blob that ExecuTorch stores for an Ethos-U delegate."""

import math
import struct
from dataclasses import dataclass, field

from oprig_simulators.errors import Corrupt, Unsupported
from oprig_simulators.ethosu.integers import round_up
from oprig_simulators.ethosu.npu import NpuConfig, identify

_BLOCK_HEADER = struct.Struct("<16sIB11x")
_FIRST_BLOCK = "vela_bin_stream"
_LAST_BLOCK = "vela_end_stream"
_BLOCKS = ("cmd_data", "weight_data", "scratch_size", "inputs", "outputs")

# Shape, element size, offset, region.
_TENSOR = struct.Struct("<6iiii")

# The actions that Arm's driver reads ahead of the command stream.
_CONFIG, _COMMAND_STREAM, _NOP = 1, 2, 5


@dataclass(frozen=True)
class ScratchTensor:
    """Places an input or an output in scratch memory. The blob holds no dtypes."""

    shape: tuple[int, ...]
    element_size: int
    offset: int

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.element_size


@dataclass(frozen=True)
class Network:
    hardware: NpuConfig
    inputs: tuple[ScratchTensor, ...]
    outputs: tuple[ScratchTensor, ...]
    scratch_size: int
    command_stream: bytes = field(repr=False)
    constants: bytes = field(repr=False)
    payload: bytes = field(repr=False)
    """Arm's driver is given this: a header, and then the command stream."""

    @property
    def npu(self) -> str:
        """Names the NPU that the network is compiled for, such as "ethos-u55-128"."""
        return self.hardware.name


def load(blob: bytes) -> Network:
    """Reads a delegate blob. The commands stay undecoded until they run."""
    blocks = _read_blocks(bytes(blob))
    if len(blocks["scratch_size"]) != 4:
        raise Corrupt("the scratch_size block is not 4 bytes long")
    hardware, command_stream = read_driver_payload(blocks["cmd_data"])
    return Network(
        hardware=hardware,
        inputs=_read_tensors(blocks["inputs"], "inputs"),
        outputs=_read_tensors(blocks["outputs"], "outputs"),
        scratch_size=int.from_bytes(blocks["scratch_size"], "little"),
        command_stream=command_stream,
        constants=blocks["weight_data"],
        payload=blocks["cmd_data"],
    )


def _read_blocks(blob: bytes) -> dict[str, bytes]:
    if not blob.startswith(_FIRST_BLOCK.encode() + b"\0"):
        raise Corrupt(f"not an Ethos-U delegate blob: it does not start with {_FIRST_BLOCK}")
    blocks: dict[str, bytes] = {}
    position = 0
    while _LAST_BLOCK not in blocks:
        start = position + _BLOCK_HEADER.size
        if start > len(blob):
            raise Corrupt(f"the blob ends at byte {len(blob)}, before its {_LAST_BLOCK} block")
        raw_name, length, external = _BLOCK_HEADER.unpack_from(blob, position)
        name = raw_name.rstrip(b"\0").decode("latin-1")
        if name in blocks or name not in (_FIRST_BLOCK, *_BLOCKS, _LAST_BLOCK):
            raise Corrupt(f"unexpected block {name!r} at byte {position} of the blob")
        if external:
            raise Unsupported(f"a {name} block that is stored outside the blob")
        if start + length > len(blob):
            raise Corrupt(f"the {name} block needs {length} bytes; {len(blob) - start} remain")
        blocks[name] = blob[start : start + length]
        position = start + round_up(length, 16)
    if position != len(blob):
        raise Corrupt(f"the blob does not end with its {_LAST_BLOCK} block")
    for name in _BLOCKS:
        if name not in blocks:
            raise Corrupt(f"the blob has no {name} block")
    return blocks


def _read_tensors(block: bytes, name: str) -> tuple[ScratchTensor, ...]:
    count = int.from_bytes(block[:4], "little")
    if len(block) != 4 + count * _TENSOR.size:
        raise Corrupt(f"the {name} block lists {count} tensors in {len(block)} bytes")
    tensors = []
    # ExecuTorch's runtime puts every tensor in scratch memory, whatever its region says.
    for *shape, element_size, offset, _region in _TENSOR.iter_unpack(block[4:]):
        if min(shape) < 0 or element_size not in range(1, 9):
            raise Corrupt(f"one of the {name} has shape {shape} and {element_size}-byte elements")
        tensors.append(ScratchTensor(tuple(shape), element_size, offset))
    return tuple(tensors)


def read_driver_payload(payload: bytes) -> tuple[NpuConfig, bytes]:
    """Returns the NPU and the command stream from what Arm's driver is given."""
    if payload.startswith(b"COP2"):
        raise Unsupported("the COP2 driver payload")
    if not payload.startswith(b"COP1"):
        raise Corrupt("the cmd_data block does not start with COP1")
    hardware = None
    position = 4
    while position + 4 <= len(payload):
        action, length_high, length_low = struct.unpack_from("<BBH", payload, position)
        position += 4
        if action == _CONFIG and position + 8 <= len(payload):
            hardware = identify(int.from_bytes(payload[position : position + 4], "little"))
            position += 8
        elif action == _COMMAND_STREAM and hardware is not None:
            length = 4 * (length_high << 16 | length_low)
            remaining = len(payload) - position
            if length != remaining:
                raise Corrupt(f"the command stream claims {length} bytes and has {remaining}")
            return hardware, payload[position:]
        elif action != _NOP:
            raise Corrupt(f"unexpected driver action {action} at byte {position - 4} of cmd_data")
    raise Corrupt("the cmd_data block holds no command stream")
