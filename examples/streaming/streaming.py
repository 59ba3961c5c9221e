"""Check a streaming model in a closed loop, on an Ethos-U55.

    python examples/streaming/streaming.py

The model follows the level of a signal, and carries it from frame to frame as its state. With a
long memory, each step is less than half an LSB of int8, and so the state sticks.
"""

import torch
from torch import nn

import oprig


class Level(nn.Module):
    def __init__(self, rate):
        super().__init__()
        self.rate = rate

    def forward(self, frame, level):
        level = (1 - self.rate) * level + self.rate * frame
        return frame - level, level


def signal(seed):
    """Gives frames that are loud at first, and then quiet."""
    noise = torch.rand(600, 1, 8, generator=torch.Generator().manual_seed(seed))
    return torch.cat([1 + noise[:200], 0.2 * noise[200:]])


def main():
    frames = signal(seed=1)
    inputs = frames[0], torch.full((1, 8), 1.5)
    fields = {
        "samples": frames,
        "feedback": {1: 1},
        "quantize": {"calibration": signal(seed=0)},
        "target": "ethos-u55",
    }

    device = oprig.compile(Level(0.2), inputs, **fields)
    print("a short memory:", device.result.verdict)
    # Called without its state, the device feeds that back itself until it is reset.
    _, loud = device(frames[:200, 0])
    _, quiet = device(frames[200:, 0])
    print(f"its level goes from {loud[-1].mean():.2f} to {quiet[-1].mean():.2f}")

    try:
        oprig.check(Level(0.002), inputs, **fields)
    except oprig.CheckFailed as failure:
        print("a long memory:", failure.record.result.message)


if __name__ == "__main__":
    main()
