"""A job whose results are past a limit is refused by that limit's name, and tried once."""

import pytest

from tests.jobs import op
from tests.serving import outcome


def whole(value):
    return {"data": [value], "dtype": "int64"}


@pytest.mark.parametrize(
    ("job", "limit"),
    [
        (op("bincount", whole(2 * 10**9)), "max_tensor_elements"),
        (op("bincount", whole(10**15)), "max_tensor_elements"),
        (op("expand", {"data": [1.0]}, [33_000_000]), "max_io_elements"),
    ],
)
def test_a_huge_result_is_refused(client, job, limit):
    record = client.run(job)
    assert (outcome(record), len(record.attempts)) == ("error/invalid_job", 1)
    assert limit in record.result.message
