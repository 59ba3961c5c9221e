"""Lists the rewrites that may keep a failing layer on the NPU, and tries them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from oprig.job.change import Candidate, changed
from oprig.job.rewrites import RewriteName, fits
from oprig.job.schema import Job
from oprig.job.schemes import layer_names
from oprig.protocol.result import Result
from oprig.spelling import in_yaml
from oprig_workers.judging.op_kinds import computes
from oprig_workers.messages.partial_result import PartialResult
from oprig_workers.pipeline.context import JobContext
from oprig_workers.search.naming import listed
from oprig_workers.search.trying import as_change, has_time, run_with

# For each: what it does, and how users do the same in their own model.
WORDS: dict[RewriteName, tuple[str, str]] = {
    "split_pool": (
        "Split {} into pools with strides of 3 or less",
        "write `AvgPool2d(12)` as `AvgPool2d(3)` and twice `AvgPool2d(2)`, and give a pool that "
        "covers its whole input `stride=1`",
    ),
    "plain_cell": (
        "Compute {} from linear layers, which Arm's quantizer knows",
        "write out the cell's equations with `F.linear`, `chunk`, `sigmoid` and `tanh`, on the "
        "same weights",
    ),
    "as_hardtanh": ("Write {} as a hardtanh", "use `nn.ReLU6` in place of `F.relu6`"),
    "detach": ("Detach the value that {} writes", "write `state.copy_(value.detach())`"),
    "nhwc": (
        "Return the result of {} in NHWC, which your firmware then reads with its channels last",
        "return `y.permute(0, 2, 3, 1)`",
    ),
    "pool_after": (
        "Put a 1x1 max pool after {}, which changes no value and keeps Vela from fusing across it",
        "pass that result through a max pool with a window of 1",
    ),
    "pool_before": (
        "Put a 1x1 max pool before {}, which changes no value and keeps Vela from fusing across it",
        "pass that input through a max pool with a window of 1",
    ),
    "drop_transposes": (
        "Drop {}, each with the TRANSPOSE that undoes it",
        "remove the two permutations before you convert it",
    ),
}
# With one of these left, the fault that the rewrite was for is gone.
OTHER_MATTERS = ("budget", "quantization")


def candidate(job: Job, rewrites: Mapping[str, RewriteName], name: str = "") -> Candidate:
    kinds = dict.fromkeys(rewrites.values())
    layers = {kind: [f"`{key}`" for key in rewrites if rewrites[key] == kind] for kind in kinds}
    what = " ".join(f"{WORDS[kind][0].format(listed(layers[kind]))}." for kind in kinds)
    own = "; ".join(WORDS[kind][1] for kind in kinds)
    summary = f"{what} That stays on the NPU. In your own model, {own}."
    return Candidate(summary, {"rewrites": job.rewrites | dict(rewrites)}, name)


def for_graph(job: Job, result: Result, suspects: Sequence[list[str]]) -> Iterator[Candidate]:
    """Yields the likeliest first. Each suspect lists the nodes that play one part in a fault."""
    plan, names = job.plan, layer_names(job.plan)
    sharing = Counter(names.values())

    def rewriting(name: str, **steps: Iterable[str]) -> Iterator[Candidate]:
        rewrites: dict[str, RewriteName] = {
            names[step] if sharing[names[step]] == 1 else f"${step}": kind
            for kind in WORDS
            for step in steps.get(kind, ())
            if step not in plan.rewrites and fits(kind, step, plan)
        }
        yield from [candidate(job, rewrites, name)] if rewrites else []

    if not (job.canonical_target.npu and job.quantization):
        return
    at_fault = [step for alike in suspects for step in alike]
    needs_no_grad = result.cause == "compile" and "requires grad" in result.message
    left = [*_on_the_cpu(result), *at_fault]
    cells = plan.calls if needs_no_grad else left
    yield from rewriting("", plain_cell=cells, split_pool=left, as_hardtanh=left)
    if needs_no_grad:
        yield from rewriting("detach", detach=plan.calls)
    # Right answers and feedback are in the layout that the model has now.
    is_free = not (job.expect.outputs or job.feedback or (job.samples and job.samples.classes))
    if result.cause == "run" and result.blame == "after_lowering" and is_free:
        yield from rewriting("nhwc", nhwc=at_fault)
    for number, alike in enumerate(suspects, 1):
        yield from rewriting(f"pool_after {number}", pool_after=alike)
    if len(suspects) == 1:
        yield from rewriting("pool_before 1", pool_before=at_fault)


def _on_the_cpu(result: Result) -> list[str]:
    host_ops = result.delegation.host_ops if result.delegation else []
    return [one.step for one in host_ops if one.step and computes(one.op)]


def first_on_the_npu(
    job: Job, candidates: Iterable[Candidate], context: JobContext, took_s: float
) -> PartialResult:
    """A rewrite that passes is a workaround. One that only ends the fault is told of in a note."""
    for one in candidates:
        if not has_time(context, took_s):
            break
        result = run_with(job, one, context)
        if result.executed == "kernels" or _leaves_the_npu(job, one, result):
            continue
        if change := as_change(job, one, result):
            return PartialResult(way_out=change)
        if result.checks.numbers and all(f.cause in OTHER_MATTERS for f in result.findings):
            rewrites = in_yaml(one.fields["rewrites"])
            note = (
                f"{one.summary} With `rewrites: {rewrites}` the job was run so, and its numbers "
                f"were right, but it fails for another reason: {result.message}."
            )
            return PartialResult(notes=[note])
    return PartialResult()


def _leaves_the_npu(job: Job, candidate: Candidate, result: Result) -> bool:
    """Says whether a layer that was rewritten has any op on the CPU."""
    if job.is_tflite:
        host_ops = result.delegation.host_ops if result.delegation else []
        return any(one.layer in candidate.fields["rewrites"] for one in host_ops)
    return not changed(job, candidate.fields).plan.rewrites.keys().isdisjoint(_on_the_cpu(result))
