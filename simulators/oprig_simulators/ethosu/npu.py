"""Describes the NPUs that we model."""

from dataclasses import dataclass

from oprig_simulators.errors import Unsupported

LUT_SIZE = 2048


@dataclass(frozen=True)
class NpuConfig:
    family: str
    macs: int
    # The U65 has a weight stream for each core, and the U85 one for each weight decoder.
    weight_streams: int
    # What a DMA to internal memory addresses: one core's shared RAM, or the U85's table RAM.
    internal_kib: int

    @property
    def name(self) -> str:
        return f"ethos-{self.family}-{self.macs}"

    @property
    def is_u85(self) -> bool:
        return self.family == "u85"

    @property
    def lut_address(self) -> int:
        return self.internal_kib * 1024 - LUT_SIZE

    @property
    def shares_lut_banks(self) -> bool:
        """Says whether operations without a table may use the table's banks for their buffers."""
        return self.internal_kib == 16


# By the CONFIG register that the stream is compiled for. The driver requires an exact match.
NPUS = {
    0x0000_1005: NpuConfig("u55", 32, 1, 16),
    0x0000_1006: NpuConfig("u55", 64, 1, 16),
    0x0000_1807: NpuConfig("u55", 128, 1, 24),
    0x0000_3008: NpuConfig("u55", 256, 1, 48),
    0x1000_3008: NpuConfig("u65", 256, 1, 48),
    0x1000_6009: NpuConfig("u65", 512, 2, 48),
    0x2000_0117: NpuConfig("u85", 128, 1, 2),
    0x2000_0118: NpuConfig("u85", 256, 1, 2),
    0x2000_1119: NpuConfig("u85", 512, 2, 2),
    0x2000_251A: NpuConfig("u85", 1024, 4, 2),
    0x2000_261B: NpuConfig("u85", 2048, 4, 2),
}


def identify(config: int) -> NpuConfig:
    if config not in NPUS:
        raise Unsupported(f"the NPU with configuration register {config:#010x}")
    return NPUS[config]
