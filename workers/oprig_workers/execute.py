"""One job, from its description to its findings."""

from oprig.job.recipe import Recipe
from oprig.job.schema import Job
from oprig.job.targets import Executed
from oprig_workers import arrays, performance
from oprig_workers.blame import REWRITTEN, SUSPECTS, assign_blame
from oprig_workers.case import Case, build_case
from oprig_workers.compiling import vela
from oprig_workers.compiling.backends import BACKENDS
from oprig_workers.cross_check import cross_check
from oprig_workers.direct_call import call_directly
from oprig_workers.draft import Stop
from oprig_workers.explaining.step_values import save_values
from oprig_workers.judging import noise
from oprig_workers.judging.expectations import check_budgets, check_delegation, summarize
from oprig_workers.judging.links import judge
from oprig_workers.leeway import measure_rounding
from oprig_workers.runners.protocol import Execution, Launch
from oprig_workers.subject import Subject, compile_subject, load_subject
from oprig_workers.work import Work


def execute(work: Work) -> None:
    job, draft = work.job, work.draft
    with work.stage("prepare"):
        draft.notes += _notes_on(job)
        if job.program is None and job.out is None:
            draft.recipe = Recipe.of(job)
        case = build_case(job, work.folder.blobs)
        arrays.save(work.folder.artifacts, "input", case.inputs)
    if job.keep_values:
        with work.stage("reference"):
            save_values(job, case, work.limits, work.folder.artifacts)
    if job.out is not None:
        call_directly(work, case)
        return
    subject = load_subject(work, case) if job.program else compile_subject(work, case)
    with work.stage("load"):
        launch = _inspect(work, case, subject)
    try:
        execution = _run(work, launch)
        draft.performance = performance.with_measured(draft.performance, execution.measured)
    finally:
        # An estimate that is over its budget is a finding even if the program then faults.
        draft.findings += check_budgets(job.expect, draft.performance)
    if draft.executed == "nothing":
        draft.success = "compiles as expected; nothing was run"
    else:
        _judge(work, case, launch, subject, execution)


def _notes_on(job: Job) -> list[str]:
    target = job.canonical_target
    backend = BACKENDS.get(target.family)
    unused = sorted(job.options.model_fields_set - (backend.options if backend else set()))
    notes = [f"options.{name} has no effect on {target.name}." for name in unused]
    return [target.note, *notes] if target.note else notes


def _inspect(work: Work, case: Case, subject: Subject) -> Launch:
    """Check what can be told from the program alone, and keep its TOSA graphs."""
    job, draft, delegates = work.job, work.draft, subject.program.delegates
    draft.delegation = summarize(len(delegates), subject.host_ops)
    draft.findings += check_delegation(job, len(delegates), subject.host_ops)
    draft.performance = performance.estimate(subject)
    graphs = {blob: source.tosa for blob, source in subject.sources.items()}
    graphs |= {d.blob: d.blob for d in delegates if d.backend == "TOSABackend"}
    for index, delegate in enumerate(delegates):
        if delegate.blob in graphs:
            (work.folder.artifacts / f"delegate{index}.tosa").write_bytes(graphs[delegate.blob])
    memory = vela.memory_of(job) if job.canonical_target.npu else None
    scratch = draft.performance and draft.performance.scratch_bytes
    if memory and scratch and scratch.value > memory.scratch_pool:
        raise Stop(
            "budget",
            f"the program needs {scratch.value:,} bytes of scratch memory, but a board in the "
            f"mode {memory.memory_mode} has a pool of {memory.scratch_pool:,}; Vela uses less "
            "with `arena_cache_size` or `optimise: Size`",
        )
    deadline = work.started + job.timeout_s
    return Launch(
        job, subject.program, case.inputs, graphs, memory, work.folder.artifacts, deadline
    )


def _run(work: Work, launch: Launch) -> Execution:
    job, draft = work.job, work.draft
    name, passed_over = work.runners.choose(launch)
    runner = work.runners.by_name[name]
    executed: Executed = runner.executes[job.canonical_target.family]
    if not launch.program.delegates and executed != "nothing":
        executed = "kernels"
    if job.expect.executed not in (None, executed):
        reason = (
            f"the job asks for `{job.expect.executed}`, but `{name}` would execute `{executed}`"
        )
        raise Stop("no_runner", "; ".join([reason, *passed_over]))
    if executed == "nothing" and job.expect.outputs:
        raise Stop("invalid_job", f"`{name}` runs nothing, so `expect.outputs` cannot be checked")
    draft.runner, draft.executed = name, executed
    draft.notes += [f"Ran on `{name}`, as there is {reason}." for reason in passed_over]
    with work.stage("run"):
        execution = runner.run(launch)
    draft.notes += execution.notes
    return execution


def _judge(work: Work, case: Case, launch: Launch, subject: Subject, execution: Execution) -> None:
    job, draft = work.job, work.draft
    got = subject.among(execution.outputs)
    with work.stage("judge"):
        arrays.save(work.folder.artifacts, "output", got)
        judgement = judge(got, subject.references, job.tolerance)
        runner = work.runners.by_name[str(draft.runner)]
        if roundings := measure_rounding(judgement, subject, case, runner, launch, got):
            judgement = judge(got, subject.references, job.tolerance, roundings)
        arrays.save(work.folder.artifacts, "reference", judgement.wants)
        draft.outputs = judgement.outputs
        draft.findings += judgement.findings
        draft.success = judgement.success
    if judgement.mismatches and job.measure_noise and subject.models:
        with work.stage("second_opinion"):
            spreads = subject.models.spread(case)
            draft.notes += noise.weigh(draft.outputs, got, judgement.wants, spreads, job.tolerance)
    if judgement.rewritten:
        draft.blame = "lowering"
        draft.notes.append(REWRITTEN)
    elif judgement.mismatches and draft.executed in SUSPECTS and subject.sources:
        with work.stage("second_opinion"):
            draft.blame, sentence = assign_blame(launch, subject, draft.executed, roundings)
            draft.notes.append(sentence)
    if job.cross_check:
        with work.stage("second_opinion"):
            draft.cross_check = cross_check(launch, str(draft.runner), execution.outputs)
            draft.notes.append(f"Cross-check: {draft.cross_check.message}.")
