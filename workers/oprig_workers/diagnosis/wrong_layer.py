"""Traces the first node that is seen to be wrong back to the node that made it so."""

from collections.abc import Sequence

from oprig.diagnosis.nodes import PlainNode, source_of
from oprig.job.ops import is_quantizing, split_name
from oprig.job.schema import Job
from oprig.protocol.result import Explanation
from oprig_workers.diagnosis.excerpts import Excerpts
from oprig_workers.diagnosis.first_wrong import first_in_table
from oprig_workers.diagnosis.prober import Prober
from oprig_workers.messages.partial_result import PartialResult

MOST_UNSEEN = 6


def explain_wrong_layer(
    job: Job, found: PartialResult, prober: Prober, excerpts: Excerpts
) -> Explanation | None:
    """The layer-wise check has named a layer, but it judges fused layers together with it."""
    layer = first_in_table(found.layers)
    if layer is None or found.blame != "lowering" or any(o.rewritten for o in found.outputs):
        return None
    nodes = dict(zip(job.plan.calls, excerpts.nodes, strict=True))
    if (node := nodes.get(layer.step)) is None:
        return None
    right = {nodes[one.step].name for one in found.layers if one.passed and one.step in nodes}
    unseen = _unseen_before(node, excerpts.nodes, right)
    if not unseen or excerpts.run([node.name], [node]).result.verdict != "pass":
        return _blaming(job, node, [])
    names = " and ".join(f"`{earlier.name}`" for earlier in unseen)
    joined = (
        f"It is right when it is run alone, so the fault lies in how it is joined to {names}, and "
        "may be the earlier node's."
    )
    return _first_wrong(job, node, unseen, prober, excerpts) or _blaming(job, node, [joined])


def _unseen_before(node: PlainNode, nodes: Sequence[PlainNode], right: set[str]) -> list[PlainNode]:
    wanted, unseen = set(map(source_of, node.uses)) - right, []
    for earlier in reversed(nodes):
        if earlier.name in wanted:
            wanted |= set(map(source_of, earlier.uses)) - right
            unseen += [] if is_quantizing(earlier.op) else [earlier]
    return unseen[:MOST_UNSEEN][::-1]


def explain_earlier(
    job: Job, seen: PlainNode, doubtful: Sequence[PlainNode], prober: Prober, excerpts: Excerpts
) -> Explanation | None:
    """Checks whether a node that is wrong in its graph was only fed wrong values."""
    innocent = doubtful and excerpts.run([seen.name], [seen]).result.verdict == "pass"
    return _first_wrong(job, seen, doubtful, prober, excerpts) if innocent else None


def _first_wrong(
    job: Job, seen: PlainNode, doubtful: Sequence[PlainNode], prober: Prober, excerpts: Excerpts
) -> Explanation | None:
    """Makes each node one more output. A wrong shape then shows as a fault at run time."""
    # The fault is before Vela, which has faults of its own with outputs that it only passes on.
    lowered = {"target": "tosa", "runner": "auto"} if job.canonical_target.npu else {}
    for node in doubtful:
        own = excerpts.results_of(node)
        others = [output for output in prober.outputs if output not in own]
        result = prober.run([*own, *others], **lowered).result
        if result.cause == "run" or any(o.passed is False for o in result.outputs[: len(own)]):
            notes = [
                f"With that node as an output too: {result.message}",
                f"The fault is first seen at `{seen.name}`, which is right when it is run alone.",
            ]
            return _blaming(job, node, notes)
    return None


def _blaming(job: Job, node: PlainNode, notes: list[str]) -> Explanation:
    op, back_end = split_name(node.op)[0], job.canonical_target.backend.compiler
    return Explanation(
        summary=f"`{node.name}` ({op}) is the first node whose numbers go wrong. The stage to "
        f"blame is ExecuTorch's lowering{f', before {back_end}' if back_end else ''}.",
        step=node.name,
        op=op,
        stage="lowering",
        notes=notes,
    )
