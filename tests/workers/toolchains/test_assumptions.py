"""What the client's tables and our shortcuts assume of the installed toolchain."""

import configparser
import subprocess
import sys
from pathlib import Path

import pytest
from ethosu.vela.architecture_features import CONFIG_FILES_PATH, Accelerator
from executorch.backends.arm.tosa import TosaSpecification

from oprig import InvalidRequest, Job
from oprig.job.options import STOCK_SECTIONS
from oprig.job.targets import EXTENSIONS, NPUS
from tests.jobs import normal, op
from tests.serving import ROOT
from tests.workers.in_process import result_of


def test_the_op_table_is_this_torchs():
    # In a process of its own, as ExecuTorch and other tests register more ops.
    script = "from tools.generators.op_table import render; print(render(), end='')"
    rendered = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
    assert rendered == (ROOT / "clients/oprig/job/ops.json").read_text()


def test_the_stock_sections_are_velas():
    ini = configparser.ConfigParser()
    ini.read(Path(CONFIG_FILES_PATH, "Arm/vela.ini"))
    ours = [f"{kind}.{name}" for kind, names in STOCK_SECTIONS.items() for name in names]
    assert sorted(ours) == sorted(ini.sections())


def test_the_npu_sizes_are_velas():
    ours = [f"{npu.name}-{size}" for npu in NPUS.values() for size in npu.sizes]
    assert sorted(ours) == sorted(Accelerator.member_list())


@pytest.mark.parametrize("profile", EXTENSIONS)
def test_executorch_takes_every_extension(profile):
    spec = TosaSpecification.create_from_string(
        "+".join(["TOSA-1.0", profile, *EXTENSIONS[profile]])
    )
    assert spec.profiles == [profile]


def test_an_op_that_this_torch_lacks_is_named(monkeypatch):
    """torch 2.15 has dropped `qr`."""
    monkeypatch.setattr("torch.ops.aten.qr", None)
    result = result_of(op("qr", normal(2, 2)))
    assert (result.verdict, result.cause) == ("error", "unsupported")
    assert "this toolchain's torch 2.13.0" in result.message
    assert "has no op qr.default" in result.message


def test_an_op_that_the_table_lacks_is_told_which_torch_that_is_from():
    with pytest.raises(InvalidRequest, match=r"table has the ops of torch 2\.13\.0"):
        Job.parse(op("linalg_polar", normal(2, 2)))
