"""The peer: ExecuTorch's own pipelines, in warm processes.

With no FVP, its Ethos-U pipelines only compile. oprig also runs and judges those jobs.
"""

import os
import time
from pathlib import Path
from typing import Any

import torch
from executorch.backends.arm.test.tester import test_pipeline

from oprig.job.limits import Limits
from oprig.job.schema import Job
from oprig_workers.frontends.pytorch.model import build_and_run_eager, export
from oprig_workers.messages import transcript
from oprig_workers.tensors.job_data import load_job_data
from oprig_workers.tensors.torch_arrays import to_torch
from tools.benchmarks import models
from tools.benchmarks.measuring import peak_bytes

PIPELINES = {
    "TOSA-1.0+FP": (test_pipeline.TosaPipelineFP, {}),
    "TOSA-1.0+INT": (test_pipeline.TosaPipelineINT, {}),
    "ethos-u55": (test_pipeline.EthosU55PipelineINT, {"run_on_fvp": False}),
    "ethos-u85": (test_pipeline.EthosU85PipelineINT, {"run_on_fvp": False}),
}


def _seconds(target: str, module: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> float:
    transcript.send_to(Path(os.devnull))
    pipeline, options = PIPELINES[target]
    start = time.perf_counter()
    pipeline(module, inputs, [], [], **options).run()
    return time.perf_counter() - start


def run_job(fields: dict[str, Any]) -> tuple[float, int]:
    """Gives the seconds in the pipeline, without making the module, and this process's peak."""
    job = Job.parse(fields)
    case = load_job_data(job, Path())
    model, _ = build_and_run_eager(job.plan, case, Limits())
    module = export(model, case.inputs).module(check_guards=False)
    # The pipelines may call these, which an exported module refuses.
    vars(module).update(eval=lambda: module, train=lambda mode=True: module)
    seconds = _seconds(job.target or "", module, tuple(map(to_torch, case.inputs)))
    return seconds, peak_bytes(os.getpid())


def compile_resnet() -> float:
    module, image = models.seeded("resnet18", 224)
    return _seconds("ethos-u55", module, (image,))
