"""The front end for a program that was compiled elsewhere. The job gives the reference."""

from dataclasses import replace
from itertools import zip_longest

from oprig.job.schema import Job
from oprig.protocol.result import HostOp
from oprig_simulators import ethosu
from oprig_workers.cases.case import Case, reference_to
from oprig_workers.judging.links import expecting
from oprig_workers.judging.reference import Reference
from oprig_workers.messages.stop import Stop
from oprig_workers.pipeline.bench import Bench
from oprig_workers.pipeline.journal import Stages
from oprig_workers.pipeline.subject import Subject
from oprig_workers.programs.program import Program
from oprig_workers.pte import reading

BACKEND_IDS = {"tosa": "TOSABackend", "ethos-u": "EthosUBackend", "vgf": "VgfBackend"}


def load_subject(job: Job, case: Case, bench: Bench, stage: Stages) -> Subject:
    assert job.program is not None
    with stage("load"):
        program = reading.load((bench.folder.blobs / job.program.blob).read_bytes())
        if misfit := _wrong_target(job, program) or _wrong_inputs(program, case):
            raise Stop("invalid_job", misfit)
    host_ops = [
        HostOp(op=kernel.partition("::")[2], reason="the program was compiled this way")
        for kernel in program.kernels
        if not kernel.startswith("executorch_prim::")
    ]
    fed = dict(zip(program.input_rows, case.fed, strict=True))
    writes = [reference_to(fed[row]) for row in program.written_inputs]
    own = [Reference(grid=g, writes=w) for g, w in zip_longest(program.output_grids, writes)]
    places = list(range(len(own)))
    if case.expected and len(case.expected) == len(own):
        # The job has a tensor for each of the program's outputs, so it has those that it writes.
        given = zip(own, case.expected, strict=True)
        return Subject(program, host_ops, [replace(r, expected=e) for r, e in given], places)
    if case.expected:
        places = places[len(writes) :] + places[: len(writes)]
    return Subject(program, host_ops, expecting(own, case.expected), places)


def _wrong_target(job: Job, program: Program) -> str | None:
    target = job.canonical_target
    for delegate in program.delegates:
        if delegate.backend != BACKEND_IDS.get(target.family):
            return f"the program has a delegate of {delegate.backend}, which {target.name} has not"
        if target.npu and (npu := ethosu.load(delegate.blob).npu) != target.name:
            return f"the program is compiled for {npu}, but the job's target is {target.name}"
    return None


def _wrong_inputs(program: Program, case: Case) -> str | None:
    ports = list(filter(None, program.inputs))
    if len(ports) != len(case.inputs):
        return f"the program takes {len(ports)} tensors, but the job feeds it {len(case.inputs)}"
    for index, (port, array) in enumerate(zip(ports, case.inputs, strict=True)):
        if not port.takes(array):
            given = f"{array.dtype}{list(array.shape)}"
            return f"the program's input {index} is {port}, but the job's is {given}"
    return None
