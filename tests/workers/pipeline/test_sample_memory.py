"""A worker seldom collects garbage, so a sample's tensors must go without a collection."""

import gc
from unittest import mock

import numpy as np
import pytest
import torch

from oprig_workers.judging.judge import Judge
from oprig_workers.pipeline import sample_source
from tests.jobs import normal, step
from tests.workers.in_process import result_of

FIRST, COUNT = 3, 8


@pytest.fixture
def garbage():
    """What only a collection could free, of the samples after the first few."""
    found, add, seen = [], Judge.add, []

    def adding(judge, batch):
        add(judge, batch)
        seen.append(None)
        if len(seen) == FIRST:
            # Freeing what earlier jobs left can leave more garbage.
            while gc.collect():
                pass
            gc.set_debug(gc.DEBUG_SAVEALL)
        if len(seen) == COUNT:
            gc.collect()
            found.append([*gc.garbage, *gc.get_referents(*gc.garbage)])

    with (
        mock.patch.object(Judge, "add", adding),
        mock.patch.object(sample_source, "BATCH_SAMPLES", 1),
    ):
        yield found
    gc.set_debug(0)
    gc.garbage.clear()


@pytest.mark.parametrize("scheme", ["int8", "16a8w"])
def test_a_sample_leaves_no_tensor_in_a_cycle(garbage, scheme):
    steps = [step("a", "add", "$0", "$0"), step("y", "tanh", "$a")]
    job = {"graph": steps, "inputs": [normal(4, 4)], "samples": {"inputs": [normal(COUNT, 4, 4)]}}
    assert result_of(job | {"target": "u85", "quantize": scheme}).verdict == "pass"
    (left,) = garbage
    assert [type(one) for one in left if isinstance(one, torch.Tensor | np.ndarray)] == []
