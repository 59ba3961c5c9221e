"""A private service for a `.tflite` loads torch only when another job needs it."""

import psutil
import pytest

from oprig import Client, local_service
from tests.jobs import COSH
from tools.benchmarks.streams import keyword_spotting


def has_torch(client):
    (worker,) = client.workers()
    (toolchain,) = psutil.Process(worker.pid).children()
    return any("libtorch" in mapped.path for mapped in toolchain.memory_maps())


@pytest.mark.toolchain
def test_torch_is_loaded_for_the_first_job_that_needs_it():
    with local_service(workers=1, tflite=True) as url, Client(url) as client:
        before = client.check(keyword_spotting(), target="u55")
        assert not has_torch(client)
        result = client.run(COSH).result
        assert (result.verdict, bool(result.shortcuts), has_torch(client)) == ("pass", True, True)
        assert result.versions == before.versions
