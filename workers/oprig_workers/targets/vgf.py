"""Finds and watches Arm's model converter, which the target `vgf` needs."""

import os
import shutil
import signal
import subprocess
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from typing import Any

from oprig.hosting.exits import describe_exit
from oprig_simulators import vulkan
from oprig_simulators.errors import Broken
from oprig_workers.internals import private
from oprig_workers.messages.stop import Stop
from oprig_workers.programs.program import DelegateSource

SETTING = "MODEL_CONVERTER_PATH"
PROBE_S = 120


@cache
def converter_missing() -> str | None:
    """Tries the converter, as one that cannot start would fail jobs as the compiler's fault."""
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


def watch(sources: dict[bytes, DelegateSource]) -> AbstractContextManager[Any]:
    """Records the TOSA graph of each VGF that the model converter makes."""

    def watched(convert: Any, tosa: bytes, *args: Any, **kwargs: Any) -> bytes:
        try:
            blob = bytes(convert(tosa, *args, **kwargs))
        except RuntimeError as error:
            if isinstance(error.__context__, subprocess.CalledProcessError):
                raise _converter_failure(error.__context__) from error
            raise
        sources[blob] = DelegateSource(bytes(tosa))
        return blob

    return private.around("model converter", watched)


def _converter_failure(error: subprocess.CalledProcessError) -> Stop:
    said = error.stderr.decode(errors="replace").strip().partition("\n")[0]
    message = f"the model converter {describe_exit(error.returncode)}"
    # These signals come from outside, as when memory runs out.
    outside = -error.returncode in (signal.SIGKILL, signal.SIGTERM)
    return Stop("lab" if outside else "compile", f"{message}: {said}" if said else message)
