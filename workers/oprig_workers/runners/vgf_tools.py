"""Whether Arm's model converter is here. Every runner of the target `vgf` needs it."""

import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

from oprig.hosting.exits import describe_exit
from oprig_simulators import vulkan
from oprig_simulators.errors import Broken

SETTING = "MODEL_CONVERTER_PATH"
PROBE_S = 120


@cache
def converter_missing() -> str | None:
    """Try the converter, or one that cannot start would fail every job as the compiler's fault."""
    from executorch.backends.arm.vgf.model_converter import model_converter_env

    try:
        # ExecuTorch reads this. Otherwise it looks on PATH, where a virtual environment may not be.
        os.environ[SETTING] = converter = _find_converter()
        done = subprocess.run(
            [converter, "--version"],
            env=model_converter_env(),
            capture_output=True,
            errors="replace",
            timeout=PROBE_S,
        )
    except Broken as error:
        return str(error)
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"Arm's model converter does not start: {error}"
    if done.returncode:
        ending = f"{describe_exit(done.returncode)} ({done.stderr.strip()[-300:]})"
        return f"{converter} {ending}; {vulkan.INSTALL_TOOLS}"
    return None


def _find_converter() -> str:
    if not (own := os.environ.get(SETTING)):
        return str(vulkan.packaged("model_converter", "binaries/bin/model-converter"))
    if found := shutil.which(own):
        return str(Path(found).absolute())
    raise Broken(
        f"{SETTING} is {own}, which is not a program; unset it, and {vulkan.INSTALL_TOOLS}"
    )
