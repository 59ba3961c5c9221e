"""OP_DMA_START copies rows of bytes, at regular strides or by a list of indices."""

import numpy as np

from oprig_simulators.errors import Fault, Unsupported
from oprig_simulators.ethosu.integers import Values
from oprig_simulators.ethosu.machine import Machine
from oprig_simulators.ethosu.memory import Region, Span
from oprig_simulators.ethosu.signals import Step

_INDEX = np.dtype("<i4")


def transfer(machine: Machine) -> Step:
    planes, rows, length = shape = shape_of(machine)
    machine.check_size(shape, "the transfer")
    source, destination = _region(machine, "SRC"), _region(machine, "DST")
    source_span, destination_span = _span(machine, "SRC", shape), _span(machine, "DST", shape)

    _check_alignment(machine, source, source_span.address, "DMA0_SRC")
    _check_alignment(machine, destination, destination_span.address, "DMA0_DST")
    if destination is machine.internal:
        _check_alignment(machine, destination, length, "DMA0_LEN")

    if _is_indexed(machine, "SRC") or _is_indexed(machine, "DST"):
        indices = _read_indices(machine, planes, rows)
        source_rows = _row_addresses(machine, "SRC", source_span, indices)
        destination_rows = _row_addresses(machine, "DST", destination_span, indices)
        copies = [
            (Span.of_bytes(start, length), Span.of_bytes(to, length))
            for start, to in zip(source_rows, destination_rows, strict=True)
        ]
    else:
        copies = [(source_span, destination_span)]
    for spans in copies:
        destination.claim_copy(source, *spans)
    if machine.npu.family == "u55" and length % 16:
        # Vela has both rounded such lengths up and left them, and Arm's own example runs one of 1
        # on the FVP. What the U55 leaves in the rest of the word is not known, so none may read it.
        end = destination_span.address + length
        if rest := min(-length % 16, len(destination.data) - end):
            destination.flags_to_set(Span.of_bytes(end, rest))[...] = 0

    if destination is machine.internal:
        start, end = (address - machine.npu.lut_address for address in destination_span.bounds())
        machine.overlaid_tables.difference_update(range(start, end))

    def copy() -> None:
        for read, written in copies:
            destination.each(written)[...] = source.each(read)

    return copy


def destination_of(machine: Machine) -> Span:
    """Returns all that the transfer may write, whatever its indices are."""
    planes, rows, length = shape_of(machine)
    if _is_indexed(machine, "DST"):
        rows = machine.registers.number("DMA0_IDX_MAX") + 1
    return _span(machine, "DST", (planes, rows, length))


def _region(machine: Machine, side: str) -> Region:
    register = f"DMA0_{side}_REGION"
    if machine.registers.choice(register, "region_mode") == "INTERNAL":
        return machine.internal
    return machine.region(register)


def _check_alignment(machine: Machine, region: Region, value: int, register: str) -> None:
    """The U55 addresses only whole 16-byte words. So do the others in their internal memory."""
    if value % 16 and (machine.npu.family == "u55" or region is machine.internal):
        raise Fault(f"{register} is {value}, not a multiple of 16")


def _dimensions(machine: Machine) -> int:
    if machine.npu.is_u85:
        return int(machine.registers.choice("DMA0_SRC_REGION", "stride_mode").removeprefix("D"))
    # The U65 has strided modes, but Vela never selects them.
    machine.registers.require("DMA0_SRC_REGION", "stride_mode", "D1")
    machine.registers.require("DMA0_DST_REGION", "stride_mode", "D1")
    return 1


def shape_of(machine: Machine) -> tuple[int, int, int]:
    length = machine.registers.number("DMA0_LEN")
    if length == 0:
        raise Unsupported("a DMA0_LEN of 0")
    dimensions = _dimensions(machine)
    planes = machine.registers.number("DMA0_SIZE1") if dimensions > 2 else 1
    rows = machine.registers.number("DMA0_SIZE0") if dimensions > 1 else 1
    if planes * rows == 0:
        raise Unsupported("a DMA0_SIZE0 or DMA0_SIZE1 of 0")
    return planes, rows, length


def _is_indexed(machine: Machine, side: str) -> bool:
    register = f"DMA0_{side}_REGION"
    return machine.npu.is_u85 and machine.registers.choice(register, "idx_mode") == "ENABLED"


def _span(machine: Machine, side: str, shape: tuple[int, int, int]) -> Span:
    registers = machine.registers
    planes, rows, _ = shape
    has_rows = rows > 1 or _is_indexed(machine, side)
    plane_stride = registers.stride(f"DMA0_{side}_STRIDE1") if planes > 1 else 0
    row_stride = registers.stride(f"DMA0_{side}_STRIDE0") if has_rows else 0
    return Span(registers.number(f"DMA0_{side}"), shape, (plane_stride, row_stride, 1))


def _read_indices(machine: Machine, planes: int, rows: int) -> Values:
    registers = machine.registers
    if _is_indexed(machine, "SRC") and _is_indexed(machine, "DST"):
        raise Unsupported("indices for both the source and the destination")
    skip = registers.stride("DMA0_IDX_SKIP1") if planes > 1 else 0
    strides = rows * _INDEX.itemsize + skip, _INDEX.itemsize
    span = Span(registers.number("DMA0_IDX"), (planes, rows), strides, _INDEX)
    region = machine.region("DMA0_IDX_REGION")
    indices = machine.consult(region, span, "the index list").astype(np.int64)
    limit = registers.number("DMA0_IDX_MAX")
    for index in (indices.min(), indices.max()):
        if not 0 <= index <= limit:
            raise Fault(f"index {index} is outside 0 to {limit}")
    return indices


def _row_addresses(machine: Machine, side: str, span: Span, indices: Values) -> list[int]:
    """Inferred from Vela's gather and scatter: an index takes the place of the row number."""
    plane_stride, row_stride, _ = span.strides
    planes, rows = np.indices(indices.shape)
    if _is_indexed(machine, side):
        rows = indices
    return [
        span.address + plane * plane_stride + row * row_stride
        for plane, row in zip(planes.ravel().tolist(), rows.ravel().tolist(), strict=True)
    ]
