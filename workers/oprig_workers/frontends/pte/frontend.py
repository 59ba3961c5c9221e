"""Prepares a `.pte` that was compiled elsewhere. The job gives the reference."""

from dataclasses import replace

from oprig.job.recipe import Vela
from oprig.job.schema import Job
from oprig.protocol.result import HostOp
from oprig_simulators import Unsupported, ethosu
from oprig_workers.frontends import prebuilt
from oprig_workers.frontends.interface import FrontEndContext, ProgramUnderTest, Stages
from oprig_workers.frontends.preparation import check_feedback
from oprig_workers.frontends.pte import reading
from oprig_workers.frontends.pte.cortex_m import stand_in_notes
from oprig_workers.frontends.pte.structure import check_structure, has_external_weights
from oprig_workers.frontends.pte.summary import summarize, written_names
from oprig_workers.judging.reference import expecting
from oprig_workers.messages.partial_result import PartialResult
from oprig_workers.messages.stop import Stop
from oprig_workers.programs import program_io
from oprig_workers.programs.delegates import fast_scratch_of
from oprig_workers.targets.vela_settings import as_compiled


def prepare(job: Job, context: FrontEndContext, stage: Stages) -> ProgramUnderTest:
    assert job.program is not None
    with stage("load"), prebuilt.reading_given_file(".pte"):
        program = reading.load((context.folder.blobs / job.program.blob).read_bytes(), job.method)
        check_structure(program)
        _check_target(job, program)
        if job.runner != "none" and has_external_weights(program):
            raise Unsupported("a program whose weights are in a separate .ptd file")
        vela = None
        if npu := job.canonical_target.npu:
            vela = Vela.of(job, as_compiled(npu, program.compile_flags, fast_scratch_of(program)))
    job_data, found = prebuilt.job_data_for(
        job, program, program.input_quantization, context, stage
    )
    host_ops = [
        HostOp(op=kernel.partition("::")[2], reason=prebuilt.AS_COMPILED)
        for kernel in program.kernels
        if not kernel.startswith("executorch_prim::")
    ]
    writes, ports, expected = (
        written_names(program, job_data),
        program.outputs,
        job_data.expected or [],
    )
    check_feedback(job_data, [port.shape for port in ports[len(writes) :]])
    # The job has a tensor for each of the program's outputs, or only for those that it returns.
    skipped = 0 if len(expected) == len(ports) else len(writes)
    wanted, names = dict(enumerate(expected, skipped)), dict(enumerate(writes))
    own = [
        replace(prebuilt.reference_for(job, port, qparams, wanted.get(n)), writes=names.get(n))
        for n, (port, qparams) in enumerate(zip(ports, program.output_qparams, strict=True))
    ]
    as_floats, places = prebuilt.read_as_floats(ports, own), list(range(len(own)))
    if expected and len(expected) != len(own):
        places = places[len(writes) :] + places[: len(writes)]
        has_each_returned = len(expected) == len(own) - len(writes)
        own = [own[at] for at in places] if has_each_returned else expecting(own, expected)
    found += PartialResult(
        program=summarize(program, job_data),
        notes=[program_io.reading(*pair) for pair in as_floats.items()],
    )
    return ProgramUnderTest(
        program=program,
        data=job_data,
        oracle=own,
        judged_outputs=places,
        host_ops=host_ops,
        found=found,
        vela=vela,
        as_floats=as_floats,
        input_qparams=prebuilt.input_qparams(program, program.input_quantization),
        kernel_notes=stand_in_notes(program.kernels),
    )


def _check_target(job: Job, program: reading.PteProgram) -> None:
    target = job.canonical_target
    for delegate in program.delegates:
        npu = ethosu.load(delegate.blob).npu if delegate.backend == "EthosUBackend" else None
        if delegate.backend != target.backend.delegate:
            own = f"a delegate of {delegate.backend}" + (f" for {npu}" if npu else "")
            raise Stop("invalid_job", f"the program has {own}, which {target.name} has not")
        if npu:
            prebuilt.check_npu(job, npu)
