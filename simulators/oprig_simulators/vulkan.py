"""Runs a VGF with Arm's scenario runner, on the ML emulation layer for Vulkan."""

import importlib
import importlib.util
import json
import math
import os
import re
import signal
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oprig_simulators.errors import Broken, Corrupt, Fault, SimulatorError, TimedOut, Unsupported

INSTALL_TOOLS = "in oprig's checkout, run `pip install '.[vgf]'`"
INSTALL_DRIVER = "on Debian or Ubuntu, run `apt-get install mesa-vulkan-drivers libvulkan1`"

# The order matters: the graph layer calls the tensor layer.
_LAYERS = ("Graph", "Tensor")
_PROBE_S = 120
_GRAPH = "graph.vgf"
# The scenario runner checks the type of a `.npy` file, and takes small floats as opaque bytes.
_NPY_TYPES = {
    "VK_FORMAT_R8_BOOL_ARM": "?",
    "VK_FORMAT_R8_SINT": "i1",
    "VK_FORMAT_R8_UINT": "u1",
    "VK_FORMAT_R16_SINT": "i2",
    "VK_FORMAT_R16_UINT": "u2",
    "VK_FORMAT_R32_SINT": "i4",
    "VK_FORMAT_R32_UINT": "u4",
    "VK_FORMAT_R64_SINT": "i8",
    "VK_FORMAT_R16_SFLOAT": "f2",
    "VK_FORMAT_R32_SFLOAT": "f4",
    "VK_FORMAT_R16_SFLOAT_FPENCODING_BFLOAT16_ARM": "V2",
    "VK_FORMAT_R8_SFLOAT_FPENCODING_FLOAT8E4M3_ARM": "V1",
    "VK_FORMAT_R8_SFLOAT_FPENCODING_FLOAT8E5M2_ARM": "V1",
}
_DEVICE = re.compile(r"INFO: Device: (.+), Type:")
_COMPLAINT = re.compile(r"(?:\bERROR\b\]?:?|\berror:|what\(\):)\s*(.+)")
_NO_VULKAN = re.compile(
    r"createInstance|createDevice|[pP]hysical ?[dD]evice|OutOf\w+Memory|bad_alloc|shared libraries"
    r"|load vulkan library"
)


@dataclass(frozen=True)
class VulkanOutcome:
    outputs: list[bytes]
    device: str


def packaged(package: str, path: str) -> Path:
    """Finds a file in one of Arm's wheels. Their commands are only Python wrappers around these."""
    spec = importlib.util.find_spec(package)
    found = Path(spec.origin).parent / path if spec and spec.origin else None
    if found is None or not found.exists():
        raise Broken(f"Arm's {package.replace('_', ' ')} is not installed; {INSTALL_TOOLS}")
    return found


def probe() -> str:
    """Starts Vulkan with the emulation layer, and names the device. Raises `Broken`."""
    _environment()
    packaged("vgf_lib", "binaries/bin/vgf_dump")
    runner = packaged("scenario_runner", "binaries/bin/scenario-runner")
    with TemporaryDirectory() as folder:
        try:
            return _play(runner, {"commands": [], "resources": []}, Path(folder), _PROBE_S)
        except SimulatorError as error:
            raise Broken(f"{error}; {INSTALL_DRIVER}") from None


def arity(blob: bytes) -> tuple[int, int]:
    """Counts the inputs and outputs that a VGF names. `vgf_dump` lists only those that it uses."""
    # Loaded on demand, as it comes with an optional extra.
    vgf = importlib.import_module("vgfpy")
    data = memoryview(blob)
    header = vgf.CreateHeaderDecoder(data, vgf.HeaderSize(), len(blob))
    table = header and vgf.CreateModelSequenceTableDecoder(
        data[header.GetModelSequenceTableOffset() :], header.GetModelSequenceTableSize()
    )
    if table is None:
        raise Corrupt("the delegate's blob is not a whole VGF")
    return (
        table.getNamesSize(table.getModelSequenceInputNamesHandle()),
        table.getNamesSize(table.getModelSequenceOutputNamesHandle()),
    )


def run(
    blob: bytes, inputs: Sequence[NDArray[Any]], *, timeout_s: float, workspace: Path | None = None
) -> VulkanOutcome:
    """Runs a VGF on inputs in the delegate's order, and returns each output's bytes."""
    with TemporaryDirectory(prefix="vulkan-", dir=workspace) as name:
        folder = Path(name).absolute()
        (folder / _GRAPH).write_bytes(blob)
        scenario = _template(folder, timeout_s)
        sinks = _connect(scenario, inputs, folder)
        runner = packaged("scenario_runner", "binaries/bin/scenario-runner")
        device = _play(runner, scenario, folder, timeout_s)
        if not all(sink.exists() for sink in sinks):
            raise Broken("the scenario runner ended well, but did not write every output")
        return VulkanOutcome([np.load(sink).tobytes() for sink in sinks], device)


def _template(folder: Path, timeout_s: float) -> Any:
    dump = packaged("vgf_lib", "binaries/bin/vgf_dump")
    done = _call([dump, "--input", _GRAPH, "--scenario-template"], folder, timeout_s)
    if done.returncode:
        raise Corrupt(f"the VGF cannot be read: {_reason(done)}")
    return json.loads(done.stdout)


def _connect(scenario: Any, inputs: Sequence[NDArray[Any]], folder: Path) -> list[Path]:
    """Fills in the template's files. Returns those that the outputs will be in."""
    dispatch = scenario["commands"][0]["dispatch_graph"]
    # The shaders to run are those in the VGF, not substitutes.
    dispatch["shader_substitutions"] = []
    scenario["resources"] = [entry for entry in scenario["resources"] if "shader" not in entry]
    # The converter may drop unused inputs. As in ExecuTorch, a binding's id says which one it is.
    positions = {binding["resource_ref"]: binding["id"] for binding in dispatch["bindings"]}
    sinks = []
    for resource in scenario["resources"]:
        if "graph" in resource:
            continue
        tensor = resource.get("tensor")
        if tensor is None or tensor["format"] not in _NPY_TYPES:
            raise Unsupported(f"a VGF with the input or output {resource}")
        file = folder / f"{tensor['uid']}.npy"
        if "dst" in tensor:
            tensor["dst"] = file.name
            sinks.append(file)
        else:
            tensor["src"] = file.name
            np.save(file, _fit(inputs, positions[tensor["uid"]], tensor))
    return sinks


def _fit(inputs: Sequence[NDArray[Any]], position: int, tensor: Any) -> NDArray[Any]:
    if position >= len(inputs):
        raise Fault(f"the VGF reads input {position}, but is given {len(inputs)} inputs")
    array, dtype = inputs[position], np.dtype(_NPY_TYPES[tensor["format"]])
    if (array.itemsize, array.size) != (dtype.itemsize, math.prod(tensor["dims"])):
        raise Fault(
            f"input {position} of the delegate is {array.dtype}{list(array.shape)}, "
            f"but {tensor['format']}{tensor['dims']} in the VGF"
        )
    return np.frombuffer(array.tobytes(), dtype).reshape(tensor["dims"])


def _play(runner: Path, scenario: Any, folder: Path, timeout_s: float) -> str:
    (folder / "scenario.json").write_text(json.dumps(scenario))
    done = _call([runner, "--scenario", "scenario.json", "--output", folder], folder, timeout_s)
    device = _DEVICE.search(done.stdout)
    if done.returncode == 0 and device:
        return device[1]
    reason = _reason(done)
    if device is None or _NO_VULKAN.search(reason):
        raise Broken(f"Vulkan does not work ({reason})")
    # The layer implements a part of the specification, so this does not show that a VGF is wrong.
    raise Unsupported(f"the Vulkan emulation layer fails on this VGF: {reason}")


def _call(
    command: Sequence[Path | str], folder: Path, timeout_s: float
) -> subprocess.CompletedProcess[str]:
    name = Path(command[0]).name
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            env=_environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=timeout_s,
        )
    except subprocess.TimeoutExpired:
        raise TimedOut(f"{name} was still running after {timeout_s:.0f} s") from None
    except OSError as error:
        raise Broken(f"{name} does not start: {error}") from None
    if done.returncode in (-signal.SIGKILL, -signal.SIGTERM, 127):
        raise Broken(f"{name} did not run to its end ({_reason(done)})")
    return done


def _reason(done: subprocess.CompletedProcess[str]) -> str:
    complaints = _COMPLAINT.findall(done.stdout + done.stderr) or done.stderr.splitlines()[-1:]
    status = done.returncode
    ending = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    return "; ".join(list(dict.fromkeys(complaints))[:3]) or str(ending)


def _environment() -> dict[str, str]:
    deploy = packaged("emulation_layer", "deploy")
    manifests = deploy / "share/vulkan/explicit_layer.d"
    libraries = filter(None, [str(deploy / "lib"), os.environ.get("LD_LIBRARY_PATH")])
    return os.environ | {
        "LD_LIBRARY_PATH": os.pathsep.join(libraries),
        # Given their directory, the loader would stack the layers in the order of its listing.
        "VK_LAYER_PATH": os.pathsep.join(f"{manifests}/VkLayer_{name}.json" for name in _LAYERS),
        "VK_INSTANCE_LAYERS": os.pathsep.join(f"VK_LAYER_ML_{name}_Emulation" for name in _LAYERS),
    }
