"""The sweep of published results, on a model of our own in place of the owners' files."""

import hashlib

import numpy as np

from tests.workers import tflite_models
from tests.workers.frontends.test_tflite import X, micro
from tools.sweeps.hardware import Measurement, float_bits, sweep


def test_only_the_published_bits_agree(client, tmp_path, capsys):
    data, x = tflite_models.classifier(floats=True), (X / 40).astype(np.float32)
    published = float_bits(tmp_path, x, [micro(data, x)])
    digest, fields = hashlib.sha256(data).hexdigest(), {"target": "u55"}
    right = Measurement(
        "a board", "m.tflite", "its owner", digest, x, fields, float_bits, published
    )
    assert sweep(tmp_path, client, [right]) == 3
    assert "needs m.tflite, from its owner" in capsys.readouterr().out
    (tmp_path / "any name.tflite").write_bytes(data)
    assert sweep(tmp_path, client, [right]) == 0
    assert sweep(tmp_path, client, [right, right._replace(inputs=-x)]) == 1
