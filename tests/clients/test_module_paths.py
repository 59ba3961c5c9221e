import torch
from torch import nn

from oprig.capture import capture
from oprig.job.schema import Job

X = torch.ones(1, 3)


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Sequential(nn.Linear(3, 3)), nn.ReLU())

    def forward(self, x):
        return self.body(x) + x

    def encode(self, x):
        return -self.body[0](x)


def paths(module):
    return [step.module for step in capture(module, X, target="tosa").job.graph]


def test_a_step_has_the_path_of_the_innermost_module_that_calls_it():
    assert paths(Nested()) == ["body.0.0", "body.1", None]
    assert paths(Nested().encode) == ["body.0.0", None]


def test_paths_do_not_change_the_name_that_a_baseline_knows():
    job = capture(torch.export.export(Nested(), (X,)), target="tosa").job
    graph = [{k: v for k, v in step.to_json().items() if k != "module"} for step in job.graph]
    assert Job.parse(job.to_json() | {"graph": graph}).case_name == job.case_name
