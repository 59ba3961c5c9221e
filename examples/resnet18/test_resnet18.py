import pytest
from pretrained import photos, resnet18

import oprig


@pytest.mark.parametrize("target", ["ethos-u55", "ethos-u85"])
def test_resnet18(target):
    images = photos()
    quantize, tolerance = {"calibration": images}, {"qtol": 20}  # docs/models.md says why 20
    oprig.check(resnet18(), images[0], target=target, quantize=quantize, tolerance=tolerance)
