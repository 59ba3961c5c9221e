"""Says how fast the NPU can move bytes to and from one memory."""

from dataclasses import dataclass
from typing import Literal

from oprig_simulators.ethosu.npu import NpuConfig

Channel = Literal["dma", "stream", "weights", "fast weights", "ifm", "scales", "write"]

_WORD = 16
# Each read channel of a U85 of so many MACs buffers this many words, in the order of `Channel`.
_READ_BUFFERS = {
    128: (64, 64, 128, 128, 104, 16),
    256: (104, 104, 128, 128, 128, 16),
    512: (128, 128, 256, 256, 128, 16),
    1024: (256, 256, 416, 208, 256, 16),
    2048: (256, 256, 512, 256, 256, 16),
}
_READ_CHANNELS: tuple[Channel, ...] = ("dma", "stream", "weights", "fast weights", "ifm", "scales")
# Vela expects a U85 to use this share of its open transactions, and of what they could carry.
_UTILIZATION = 0.8


@dataclass(frozen=True, eq=False)
class Memory:
    """Has the figures of a Vela system configuration. Times are in the NPU's cycles."""

    name: str
    bytes_per_cycle: float
    burst_bytes: int
    read_latency: int
    write_latency: int
    open_reads: int
    """All its ports together keep this many reads under way."""
    open_writes: int

    def channel_rate(self, npu: NpuConfig, channel: Channel) -> float:
        """Returns the bytes a cycle of one channel, which can have only so much under way."""
        if not npu.is_u85:
            return self.bytes_per_cycle
        if channel == "write":
            bursts, latency = self.open_writes * _UTILIZATION, self.write_latency
        else:
            buffered = _READ_BUFFERS[npu.macs][_READ_CHANNELS.index(channel)]
            bursts = min(
                buffered / max(self.burst_bytes // _WORD, 1), self.open_reads * _UTILIZATION
            )
            latency = self.read_latency
        return min(self.bytes_per_cycle, self.burst_bytes * bursts * _UTILIZATION / max(latency, 1))
