"""ExecuTorch's own export script, on a module of a test's."""

import functools
import sys
import tempfile
from pathlib import Path
from unittest import mock

from executorch.exir.passes.quantize_io_pass import QuantizeInputs, QuantizeOutputs


@functools.cache
def script():
    # Its example models need packages that we do not install.
    names = [f"executorch.examples.models{part}" for part in ("", ".model_factory")]
    sys.modules.update({name: mock.MagicMock() for name in names})
    try:
        from executorch.backends.arm.scripts import aot_arm_compiler
    finally:
        for name in names:
            del sys.modules[name]
    return aot_arm_compiler


def stock_export(module, inputs, *flags, quantized_io=False):
    """The script has no flag for quantized I/O: people add the two passes to it, as here."""
    replace = script()._apply_replace_quant_nodes

    def before_replacing(edge, *rest):
        if quantized_io:
            edge = edge.transform([QuantizeInputs(edge, [0]), QuantizeOutputs(edge, [0])])
        return replace(edge, *rest)

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "stock.pte")
        with (
            mock.patch.object(sys, "argv", ["aot", "-m", "add", "-q", *flags, "-o", str(path)]),
            mock.patch.object(
                script(), "get_model_and_inputs_from_name", return_value=(module, inputs)
            ),
            mock.patch.object(script(), "_apply_replace_quant_nodes", before_replacing),
            mock.patch("logging.basicConfig"),
        ):
            script().main()
        return path.read_bytes()
