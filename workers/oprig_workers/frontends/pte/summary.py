"""Describes a `.pte` for its job's result."""

from oprig.protocol.programs import PortSummary, ProgramSummary
from oprig_workers.frontends.pte.reading import PteProgram
from oprig_workers.programs.program_io import summarize_port
from oprig_workers.tensors.job_data import JobData, reference_to


def written_names(program: PteProgram, job_data: JobData) -> list[str]:
    fed = dict(zip(program.input_rows, job_data.fed, strict=False))
    return [reference_to(fed[row]) for row in program.written_inputs]


def summarize(program: PteProgram, job_data: JobData) -> ProgramSummary:
    numbers = (v if isinstance(v, int | float) else None for v in program.plain_inputs)
    plain = (
        PortSummary(dtype=type(number).__name__, value=number, is_tensor=False)
        for number in numbers
    )
    outputs = list(map(summarize_port, program.outputs))
    for port, name in zip(outputs, written_names(program, job_data), strict=False):
        port.writes = name
    return ProgramSummary(
        format="pte",
        method=program.method,
        inputs=[summarize_port(port) if port else next(plain) for port in program.inputs],
        outputs=outputs,
        has_state=program.has_state,
        kernels=sorted(
            {kernel.removesuffix(".default") for kernel in program.firmware_needs.kernels}
        ),
    )
