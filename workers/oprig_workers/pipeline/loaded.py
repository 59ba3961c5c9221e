"""The front end for a `.pte` that was compiled elsewhere. The job gives the reference."""

from dataclasses import replace

from oprig.job.recipe import Vela
from oprig.job.schema import Job
from oprig.protocol.result import HostOp
from oprig_simulators import ethosu
from oprig_workers.cases.case import Case
from oprig_workers.judging.reference import expecting
from oprig_workers.messages.facts import Facts
from oprig_workers.messages.stop import Stop
from oprig_workers.pipeline import given
from oprig_workers.pipeline.bench import Bench
from oprig_workers.pipeline.journal import Stages
from oprig_workers.pipeline.subject import Subject
from oprig_workers.programs import ends
from oprig_workers.programs.delegates import fast_scratch_of
from oprig_workers.pte import reading
from oprig_workers.pte.cortex_m import stand_in_notes
from oprig_workers.pte.summary import summarize, written_names
from oprig_workers.vela.settings import as_compiled

BACKEND_IDS = {"tosa": "TOSABackend", "ethos-u": "EthosUBackend", "vgf": "VgfBackend"}


def load_subject(job: Job, bench: Bench, stage: Stages) -> tuple[Case, Subject]:
    assert job.program is not None
    with stage("load"):
        program = reading.load((bench.folder.blobs / job.program.blob).read_bytes(), job.method)
        _check_target(job, program)
        vela = None
        if npu := job.canonical_target.npu:
            vela = Vela.of(job, as_compiled(npu, program.compile_flags, fast_scratch_of(program)))
    case, facts = given.case_for(job, program, program.input_reach, bench, stage)
    host_ops = [
        HostOp(op=kernel.partition("::")[2], reason=given.AS_COMPILED)
        for kernel in program.kernels
        if not kernel.startswith("executorch_prim::")
    ]
    writes, ports, expected = written_names(program, case), program.outputs, case.expected or []
    # The job has a tensor for each of the program's outputs, or only for those that it returns.
    skipped = len(writes) * (len(expected) != len(ports))
    wanted, names = dict(enumerate(expected, skipped)), dict(enumerate(writes))
    own = [
        replace(given.reference_for(job, port, grid, wanted.get(n)), writes=names.get(n))
        for n, (port, grid) in enumerate(zip(ports, program.output_grids, strict=True))
    ]
    as_floats, places = given.read_as_floats(ports, own), list(range(len(own)))
    if expected and len(expected) != len(own):
        places = places[len(writes) :] + places[: len(writes)]
        counted_rightly = len(expected) == len(own) - len(writes)
        own = [own[at] for at in places] if counted_rightly else expecting(own, expected)
    facts += Facts(
        program=summarize(program, case),
        notes=[ends.reading(*pair) for pair in as_floats.items()],
    )
    subject = Subject(program, host_ops, own, places, facts=facts, vela=vela, as_floats=as_floats)
    grids = given.input_grids(program, program.input_reach)
    return case, replace(subject, input_grids=grids, stand_ins=stand_in_notes(program.kernels))


def _check_target(job: Job, program: reading.Pte) -> None:
    target = job.canonical_target
    for delegate in program.delegates:
        npu = ethosu.load(delegate.blob).npu if delegate.backend == "EthosUBackend" else None
        if delegate.backend != BACKEND_IDS.get(target.family):
            own = f"a delegate of {delegate.backend}" + f" for {npu}" * bool(npu)
            raise Stop("invalid_job", f"the program has {own}, which {target.name} has not")
        if npu:
            given.check_npu(job, npu)
