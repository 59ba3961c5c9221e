"""Each script is run, in a process that cannot import oprig."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from oprig_workers.frontends.pte.reading import load
from tests.jobs import (
    LOST_WRITE,
    NEG_OF_RELU,
    RESHAPED_BY_QUANTIZING,
    WRONG_STATE,
    normal,
    op,
    step,
    weight,
)
from tests.serving import PATIENCE_S, oprig

HOSTILE = 'x";print(1)#`|'
OWN_MODE = "[Memory_Mode.Own]\ninherit=Memory_Mode.Dedicated_Sram_256KB\n"
JOBS = {
    "lowering": NEG_OF_RELU,
    "vela": op("conv2d", normal(1, 3, 16, 16), weight(2, 3, 3, 3), None, 4, 1, target="u85")
    | {"options": {"vela_ini": OWN_MODE, "memory_mode": "Own"}},
    "compile": op("max.dim", normal(2, 8), 1, quantize=True),
    "float": {
        "name": HOSTILE,
        "graph": [step(HOSTILE, "round", "$0"), step("lambda", "clamp", f"${HOSTILE}", "-inf", 9)],
        "inputs": [{"data": [0.5, 2.5]}],
        "target": "tosa",
    },
    "reshaped": RESHAPED_BY_QUANTIZING,
    "rewrite": op("rsub.Scalar", [1.0, 2.0], 10.0, 2, quantize=True),
    "state": WRONG_STATE,
    # ExecuTorch's kernel ignores the layout, and the state has to start right for that to show.
    "kernel with state": {
        "graph": [
            step("w", "add_", "$1", 1.0),
            step("y", "mul", "$w", 2.0),
            step("u", "unsqueeze", "$0", 0),
        ],
        "inputs": [normal(1, 2, 2, 2, layout="channels_last"), {"data": [3.0], "constant": True}],
        "outputs": ["$y", "$u"],
        "target": "portable",
    },
    "lost write": LOST_WRITE,
    "quantization": op(
        "remainder.Tensor",
        {"shape": [32, 3], "normal": [0, 7]},
        {"shape": [32, 3], "uniform": [0.5, 3]},
        quantize=True,
    ),
}
RUN_SCRIPTS = """
import contextlib, io, json, os, runpy, sys
sys.modules.update(oprig=None, oprig_workers=None, oprig_simulators=None, pytest=None)
ends, told = {}, sys.argv[2]
for name, (folder, *files) in json.loads(sys.argv[1]).items():
    os.chdir(folder)
    sys.argv = ["repro.py", *files]
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            runpy.run_path("repro.py")
            end = None
        except SystemExit as stop:
            end = stop.code
        except Exception as error:
            end = "raised"
            while error:
                print(repr(error))
                error = error.__cause__
    ends[name] = end, printed.getvalue()
with open(told, "w") as file:
    json.dump(ends, file)
"""


@pytest.fixture(scope="module")
def folder(service, tmp_path_factory):
    folder = tmp_path_factory.mktemp("repro")

    def write(name):
        (folder / f"{name}.json").write_text(json.dumps(JOBS[name]))
        done = oprig("repro", f"{name}.json", "--out", name, "--server", service.url, cwd=folder)
        assert done.returncode == 0, done.stderr

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(write, JOBS))
    return folder


@pytest.fixture(scope="module")
def vela_files(client, folder):
    client.artifacts(client.run(JOBS["vela"]), folder / "artifacts")
    return folder / "artifacts"


@pytest.fixture(scope="module")
def ends(folder, vela_files):
    runs = {name: [str(folder / name)] for name in JOBS}
    for stem in ("output0", "reference0"):
        np.load(vela_files / f"{stem}.npy").tofile(folder / f"{stem}.bin")
        runs[stem] = [str(folder / "vela"), str(folder / f"{stem}.bin")]
    # Without its `neg`, the same script has no fault to show.
    (folder / "mended").mkdir()
    mended = (folder / "lowering/repro.py").read_text().replace("aten.neg.", "aten.abs.")
    (folder / "mended/repro.py").write_text(mended)
    runs["mended"] = [str(folder / "mended")]
    command = [sys.executable, "-c", RUN_SCRIPTS, json.dumps(runs), folder / "ends.json"]
    # Not on stdout, where the reference model's own lines may come last.
    subprocess.run(command, check=True, timeout=5 * PATIENCE_S)
    return json.loads((folder / "ends.json").read_text())


@pytest.mark.parametrize(
    ("name", "end", "said"),
    [
        ("lowering", 1, "output 0 is WRONG"),
        ("mended", 0, "output 0 is right"),
        ("float", 1, "got  tensor([1., 3.])"),
        ("quantization", 1, "relative error"),
        ("reshaped", 1, "not torch.Size([1, 1, 1, 1])"),
        ("rewrite", 1, "got  tensor([9., 8.])"),
        ("state", 1, "output 1 is WRONG"),
        ("kernel with state", 1, "output 0 is right\ngot  tensor([8.])"),
        ("lost write", 1, "got  []"),
        ("compile", "raised", "max"),
        ("vela", 2, "Wrote model.pte"),
        ("output0", 1, "output 0 is WRONG"),
        ("reference0", 0, "output 0 is right"),
    ],
)
def test_a_script_shows_its_failure(ends, name, end, said):
    assert ends[name][0] == end, ends[name][1]
    assert said in ends[name][1]


def test_a_script_compiles_the_program_that_failed(ends, folder, vela_files):
    theirs, ours = (
        load(path.read_bytes()).delegates[0].blob
        for path in (folder / "vela/model.pte", vela_files / "program.pte")
    )
    assert theirs == ours
    assert (folder / "vela/input0.bin").read_bytes() == np.load(vela_files / "input0.npy").tobytes()


def test_a_report_says_what_has_shown_the_fault(folder):
    lowering, vela = ((folder / name / "report.md").read_text() for name in ("lowering", "vela"))
    assert "Arm's TOSA reference model shows it too" in lowering
    assert "Only oprig's simulator" not in lowering
    assert "Only oprig's simulator shows this fault" in vela
    for words in (
        "executorch 1.5.1",
        "got  [",
        "want [",
        (folder / "lowering/repro.py").read_text(),
    ):
        assert words in lowering
