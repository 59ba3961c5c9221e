import pytest
from pretrained import photos, resnet18

import oprig


@pytest.mark.parametrize("target", ["ethos-u55", "ethos-u85"])
def test_resnet18(target):
    images = photos()
    oprig.check(resnet18(), images[0], target=target, quantize={"calibration": images})
