"""Whether Arm's model converter is here. Every runner of the target `vgf` needs it."""

import os
import shutil
import sysconfig

INSTALL = "install oprig with the extra [vgf]"


def converter_missing() -> str | None:
    # An environment that was never activated is not on PATH, which is where ExecuTorch looks.
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    found = shutil.which(os.environ.get("MODEL_CONVERTER_PATH") or "model-converter", path=path)
    if found is None:
        return f"Arm's model converter is not installed; {INSTALL}"
    os.environ["MODEL_CONVERTER_PATH"] = found
    return None
