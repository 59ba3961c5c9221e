"""The first stage: what a job says of itself, and its tensors."""

from oprig.job.recipe import Recipe
from oprig.job.schema import Job
from oprig.job.training import LEAVE_TRAINING, normalizing_by_batch
from oprig_workers.cases import arrays
from oprig_workers.cases.case import Case, build_case
from oprig_workers.messages.facts import Facts
from oprig_workers.pipeline.bench import Bench
from oprig_workers.pipeline.journal import Stages

# The fields of `options` that each family's compiler reads.
OPTIONS = {
    "tosa": {"tosa_extensions"},
    "ethos-u": {"system_config", "memory_mode", "optimise", "arena_cache_size", "vela_ini"},
    "vgf": {"tosa_extensions"},
}
QUANTIZERS = {"tosa": "TOSAQuantizer", "ethos-u": "EthosUQuantizer", "vgf": "VgfQuantizer"}
FOREIGN = (
    "The model was not quantized by Arm's quantizer, and Arm's back end takes only the steps that "
    "this has marked. Quantize it with `{}`, or check the float model."
)
TRAINING = (
    "The model is in training mode, so `{}` normalizes by each input's own statistics, and changes "
    "its running ones. Unless you mean that, {}."
)


def describe(job: Job) -> Facts:
    target = job.canonical_target
    unused = sorted(job.options.model_fields_set - OPTIONS.get(target.family, set()))
    notes = [f"options.{name} has no effect on {target.name}." for name in unused]
    if target.family in QUANTIZERS and job.is_already_quantized and not job.plan.marks:
        notes.append(FOREIGN.format(QUANTIZERS[target.family]))
    if job.graph and (norm := next(normalizing_by_batch(job.plan), None)):
        notes.append(TRAINING.format(job.plan.modules.get(norm, norm), LEAVE_TRAINING))
    return Facts(
        notes=[target.note, *notes] if target.note else notes,
        recipe=None if job.program or job.out else Recipe.of(job),
    )


def prepare(job: Job, bench: Bench, stage: Stages) -> Case:
    with stage("prepare"):
        case = build_case(job, bench.folder.blobs)
        arrays.save(bench.folder.artifacts, "input", case.inputs)
    if job.keep_values:
        from oprig_workers.pytorch.step_values import save_values

        with stage("reference"):
            save_values(job, case, bench.limits, bench.folder.artifacts)
    return case
