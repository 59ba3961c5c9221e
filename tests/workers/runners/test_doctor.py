import re

import pytest

from oprig import Result
from oprig.cli import doctor
from oprig.protocol.records import JobRecord
from tests.serving import oprig, until


def statuses(done):
    rows = (re.split(r" {2,}", line, maxsplit=3) for line in done.stdout.splitlines()[1:])
    return {(row[0], row[1]): row[3] for row in rows if len(row) == 4}


def test_a_known_job_shows_what_merely_starting_a_tool_does_not(lab):
    until(lab.client.workers, "a worker")
    with lab.checkout.told("corstone-320", trouble="npu_error"):
        before = oprig("doctor", "--server", lab.url)
        after = oprig("doctor", "--server", lab.url, "--run")
    lab.wait_until_mended()
    assert (before.returncode, statuses(before)["ethos-u85", "fvp"]) == (0, "works")
    assert after.returncode == 3
    found = statuses(after)
    assert found.keys() == statuses(before).keys()
    assert found.pop(("ethos-u85", "fvp")) == (
        "error/lab: the runner `fvp` fails its known job too: the NPU stopped with error -1"
    )
    assert found.pop(("ethos-u55", "fvp")) == "passes; fvp and numpy agree bit for bit"
    assert found.pop(("ethos-u55", "acme.devkit")).startswith("passes; acme.devkit and numpy agree")
    assert found.pop(("ethos-u65", "fvp")).endswith(
        "but not for ethos-u65-256/Dedicated_Sram_384KB"
    )
    assert "apt-get install mesa-vulkan-drivers" in found.pop(("vgf", "vulkan"))
    assert "runs only ExecuTorch" in found.pop((".tflite", "fvp"))
    assert "`--board URL`" in found["ethos-u55", "board"]
    # The stand-in's firmware is no ELF file.
    assert "is not an ELF file" in found["ethos-u55", "qemu"]
    own = {key: said for key, said in found.items() if key[1] not in ("board", "qemu")}
    assert {status for (_, runner), status in own.items() if "." not in runner} == {"passes"}


@pytest.mark.parametrize(
    ("result", "code"),
    [
        ({"verdict": "pass"}, 0),
        ({"verdict": "error", "cause": "no_runner"}, 0),
        ({"verdict": "error", "cause": "lab"}, 3),
        ({"verdict": "pass", "cross_check": {"agrees": False, "message": "they differ"}}, 1),
    ],
)
def test_the_exit_code_minds_a_broken_runner_and_not_an_absent_one(result, code):
    assert doctor._exit(JobRecord.model_construct(result=Result.model_validate(result))) == code
