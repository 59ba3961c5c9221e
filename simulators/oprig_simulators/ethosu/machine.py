"""Holds the state of an NPU and its memory while a program runs."""

import hashlib
import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oprig_simulators.errors import Fault
from oprig_simulators.ethosu.integers import Values
from oprig_simulators.ethosu.memory import Region, Span
from oprig_simulators.ethosu.npu import NpuConfig
from oprig_simulators.ethosu.registers import Registers
from oprig_simulators.ethosu.signals import Signal

Shape = tuple[int, int, int]

FAST_SCRATCH_REGION = 2


class Read(NamedTuple):
    region: Region
    span: Span
    # Each element is needed only for the OFM element at the same position.
    pointwise: bool


class Machine:
    def __init__(self, npu: NpuConfig, regions: Sequence[Region]) -> None:
        self.npu = npu
        self.registers = Registers()
        # One for each base address that a runtime gives the driver. The first has the constants.
        self.regions = regions
        self.internal = Region.blank("internal memory", self.npu.internal_kib * 1024)
        # Internal addresses of the tables that an operation may have used as its buffers.
        self.overlaid_tables: set[int] = set()

        # What the current operation has read, with those that are chained to it.
        self.reads: list[Read] = []

        # Whether every sample takes the steps of this one: no value has decided an address,
        # a weight or a branch.
        self.is_repeatable = True

        # The U85 can pass values from one operation to the next without memory.
        self.chain_buffers: dict[int, tuple[Signal, np.dtype[Any]]] = {}
        self.accumulators: Signal | None = None
        self.result_flag: bool | None = None
        self._held: dict[str, Values] = {}

        # The stripes of one layer share their weights, and decoding them is slow.
        self.decoded_weights: dict[Hashable, Any] = {}
        # Those of the sample before, for a stream that cannot be planned.
        self.earlier_weights: dict[Hashable, Any] = {}

    def region(self, register: str) -> Region:
        index = self.registers.number(register, "region")
        if index >= len(self.regions):
            raise Fault(f"{register} names region {index}, which the runtime does not map")
        return self.regions[index]

    def consult(self, region: Region, span: Span, what: str) -> NDArray[Any]:
        """Reads what an operation's step will be built on, such as its weights."""
        values = region.read(span, what)
        self.is_repeatable &= region.is_fixed(span)
        return values

    def hold(self, place: str, values: Signal) -> tuple[Signal, Signal]:
        """Returns the values as they go into an NPU buffer, and as a later operation finds them."""
        held = self._held

        def store(computed: Values) -> Values:
            held[place] = computed
            return computed

        return values.then(store), values._replace(compute=lambda: held[place])

    def end_chain(self) -> None:
        self.reads.clear()
        self.chain_buffers.clear()

    def check_size(self, shape: tuple[int, ...], what: str) -> None:
        """Stops a corrupt size before anything is allocated for it."""
        if math.prod(shape) > sum(len(region.data) for region in self.regions):
            raise Fault(f"{what} has shape {shape}, more elements than all memory has bytes")

    def fingerprint(self) -> bytes:
        """Returns a digest of everything that decides what happens next."""
        digest = hashlib.sha256(repr((self.registers.latest, self.result_flag)).encode())
        for region in (*self.regions[1:], self.internal):
            digest.update(region.in_use.data)
        for values in self._held.values():
            digest.update(values.tobytes())
        return digest.digest()
