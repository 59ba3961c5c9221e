"""A `.pte` as its result describes it."""

from oprig.protocol.programs import End, ProgramSummary
from oprig_workers.cases.case import Case, reference_to
from oprig_workers.programs.ends import end_of
from oprig_workers.pte.reading import Pte


def written_names(program: Pte, case: Case) -> list[str]:
    fed = dict(zip(program.input_rows, case.fed, strict=False))
    return [reference_to(fed[row]) for row in program.written_inputs]


def summarize(program: Pte, case: Case) -> ProgramSummary:
    numbers = (v if isinstance(v, int | float) else None for v in program.plain_inputs)
    plain = (End(dtype=type(number).__name__, value=number, is_tensor=False) for number in numbers)
    outputs = list(map(end_of, program.outputs))
    for end, name in zip(outputs, written_names(program, case), strict=False):
        end.writes = name
    return ProgramSummary(
        format="pte",
        method=program.method,
        inputs=[end_of(port) if port else next(plain) for port in program.inputs],
        outputs=outputs,
        kernels=sorted({kernel.removesuffix(".default") for kernel in program.kernels}),
    )
