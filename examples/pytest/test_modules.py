"""pytest examples/pytest/test_modules.py --oprig-target ethos-u55,ethos-u85"""

import torch
from torch import nn


def test_block(oprig_check, oprig_target):
    torch.manual_seed(0)
    block = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU()).eval()
    oprig_check(block, torch.randn(1, 3, 16, 16), target=oprig_target)


def test_known_miscompile(oprig_check):
    oprig_check(
        lambda x: -x.relu(),
        torch.tensor([-2.0, -1.0, 1.0, 2.0]),
        target="ethos-u55",
        xfail={"reason": "ExecuTorch 1.5.1 halves the result", "cause": "mismatch"},
    )
