"""The supervisor passes on only such shares as its job may trust."""

from types import SimpleNamespace

from oprig import Result
from oprig.job.call import Stack
from oprig.protocol.assignment import SharesDone
from oprig.protocol.result import CallOutputs
from oprig_workers.messages.shares import ShareBox, SharesOffered
from oprig_workers.supervision.sharer import Sharer
from tests.serving import until

OWN = {"torch": "2"}


def test_other_versions_fail_a_share_and_the_end_withdraws_the_rest(tmp_path):
    call = CallOutputs(stacks=[Stack.of("uint8", [3], b"ran")])
    results = {
        10: Result(verdict="pass", call=call, versions=OWN),
        20: Result(verdict="pass", call=call, versions={"torch": "3"}),
        30: Result(verdict="error", cause="internal", versions=OWN),
        40: Result(verdict="pass", call=call, versions=OWN),
    }
    withdrawn = set()

    def share(assignment, wanted):
        withdrawn.update(wanted.withdrawn)
        return SharesDone(
            helpers=1, results={at: results[at] for at in results.keys() & wanted.stops}
        )

    box = ShareBox(tmp_path / "shares")
    sharer = Sharer(SimpleNamespace(share=share), None, box, OWN)
    stops = {start: start + 10 for start in range(10, 60, 10)}
    sharer.tell(SharesOffered(runner="numpy", program="0" * 64, stops=stops))
    until(lambda: withdrawn == set(results))
    assert [box.take(start) for start in (10, 20, 30, 50)] == [b"ran", b"", b"", None]
    sharer.close()
    assert withdrawn == set(stops)
    assert (box.take(40), box.helpers) == (None, 0)
