"""A lab: stand-in FVPs, the example plug-in with its board, three other plug-ins, and no Vulkan."""

import os
import shutil
import tomllib
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from oprig import Client
from tests.serving import ROOT, serving, until
from tests.simulators.corstone.checkout import STOCK, Checkout, python_script, write_script

EXAMPLE = ROOT / "examples/plug-in"
OTHER_PLUG_INS = {
    "acme.cpu": "oprig_workers.runners.host:Host",
    "acme.unfinished": "acme_unfinished:Runner",
    "numpy": "acme_devkit:Devkit",
}
ACME_RUN = """
import sys
from pathlib import Path
from tests.simulators.corstone.stand_in_program import Program

pte, *inputs = (Path(name).read_bytes() for name in sys.argv[1:])
for index, data in enumerate(Program(pte).execute(inputs, 0)):
    Path(f"out-{index}.bin").write_bytes(data)
print("the devkit says hello")
"""


@dataclass
class Lab:
    url: str
    client: Client
    checkout: Checkout
    board_script: Path

    def wait_until_mended(self):
        until(lambda: "withdrawn, as" not in str(self.client.workers()), "the runners to be back")

    @contextmanager
    def board_exits_with(self, status, *, once):
        before = self.board_script.read_text()
        sound = shutil.copy(self.board_script, self.board_script.with_name("sound"))
        mend = f"mv '{sound}' '{self.board_script}'; " if once else ""
        write_script(self.board_script, f"{mend}exit {status}")
        try:
            yield
        finally:
            self.board_script.write_text(before)
            self.wait_until_mended()


def register_plug_ins(site):
    """Leave what `pip install` would, without a build or a package index."""
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    entries = project["entry-points"]["oprig.runners"] | OTHER_PLUG_INS
    info = site / "acme_devkit-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: acme-devkit\nVersion: 1.0\n")
    lines = ["[oprig.runners]", *(f"{name} = {value}" for name, value in entries.items())]
    (info / "entry_points.txt").write_text("\n".join(lines))


@contextmanager
def open_lab(folder):
    checkout = Checkout(folder / "executorch")
    for model in ("FVP_Corstone_SSE-300_Ethos-U55", "FVP_Corstone_SSE-320"):
        checkout.install(model)
    for board in ("corstone-300", "corstone-320"):
        checkout.build(board, *STOCK[board], ["aten::copy_"] if board == "corstone-320" else [])
    checkout.build("portable-ops_corstone-300", *STOCK["corstone-300"], ["aten::relu.out"])
    register_plug_ins(folder / "site")
    script = python_script(folder / "bin/acme-run", "-c", ACME_RUN)
    with serving(
        folder / "the data",
        workers=1,
        EXECUTORCH_ROOT=str(checkout.root),
        PATH=f"{script.parent}{os.pathsep}{os.defpath}",
        PYTHONPATH=f"{folder / 'site'}{os.pathsep}{EXAMPLE}",
        VK_DRIVER_FILES=str(folder / "no driver.json"),
    ) as served:
        yield Lab(served.url, served.client, checkout, script)
