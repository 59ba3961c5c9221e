"""Tests on ExecuTorch's own pipelines, which know nothing of oprig.

With no FVP, `pytest` compares no number here and ends green. `pytest --oprig` fails the second.
"""

import torch
from executorch.backends.arm.test import common
from executorch.backends.arm.test.tester.test_pipeline import EthosU55PipelineINT

BOTH_SIGNS = (torch.tensor([-2.0, -1.0, 1.0, 2.0]),)


class NegOfRelu(torch.nn.Module):
    def forward(self, x):
        return torch.neg(torch.relu(x))


@common.XfailIfNoCorstone300
def test_relu_u55_INT():
    EthosU55PipelineINT(torch.nn.ReLU(), BOTH_SIGNS, aten_ops=[]).run()


@common.XfailIfNoCorstone300
def test_neg_of_relu_u55_INT():
    EthosU55PipelineINT(NegOfRelu(), BOTH_SIGNS, aten_ops=[]).run()
