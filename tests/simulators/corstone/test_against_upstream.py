"""The stand-in and the command line, against ExecuTorch's own `run_corstone`."""

import os
import re
from unittest import mock

import pytest
import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from executorch.backends.arm.test import runner_utils
from executorch.exir import to_edge_transform_and_lower

from oprig_simulators import corstone
from oprig_simulators.corstone import command

INPUTS = (torch.arange(24, dtype=torch.int32).reshape(2, 3, 4), torch.full((2, 3, 4), 7).int())
# What we set and `run_corstone` does not, on at least one board.
OUR_OWN = re.compile(r"mps[34]_board\.(telnetterminal\d\.start_port|uart0\.(unbuffered|shutdown))")


class Subtract(torch.nn.Module):
    def forward(self, x, y):
        return x - y


def compile_for(firmware):
    spec = EthosUCompileSpec(firmware.npu, firmware.system_config, firmware.memory_mode)
    exported = torch.export.export(Subtract(), INPUTS)
    program = to_edge_transform_and_lower(exported, partitioner=[EthosUPartitioner(spec)])
    return program.to_executorch()


def parts(words):
    pairs = list(zip(words[1::2], words[2::2], strict=True))
    return {value for flag, value in pairs if flag == "-C"}, [p for p in pairs if p[0] != "-C"]


def test_upstream_drives_the_board_as_we_do(setup, tmp_path):
    program, folder, firmware = compile_for(setup.firmware), tmp_path / "theirs", setup.firmware
    path = f"{setup.executable.parent}{os.pathsep}{setup.environment.get('PATH', '')}"
    with (
        mock.patch.dict(os.environ, {**setup.environment, "PATH": path}),
        mock.patch.object(runner_utils, "_run_cmd", wraps=runner_utils._run_cmd) as started,
    ):
        (theirs,) = runner_utils.run_corstone(
            program, INPUTS, folder, firmware.board.name, firmware.elf, timeout=120
        )
    assert torch.equal(theirs, INPUTS[0] - INPUTS[1])

    their_words = started.call_args.args[0]
    our_words = command.command_line(
        setup, folder, inputs=2, ports=range(4), fast=True, time_limit_s=120
    )
    (their_parameters, their_rest), (our_parameters, our_rest) = map(
        parts, (their_words, our_words)
    )
    assert (their_words[0], their_rest) == (setup.executable.name, our_rest)
    assert their_parameters <= our_parameters
    assert [p for p in our_parameters - their_parameters if not OUR_OWN.match(p)] == []

    inputs = [(folder / f"i{index}.bin").read_bytes() for index in range(2)]
    ours = corstone.run(setup, program.buffer, inputs, [96], log=tmp_path / "log", timeout_s=120)
    assert ours.outputs == [(folder / "out-0.bin").read_bytes()]


def test_upstream_sees_the_stand_ins_failure_as_one(checkout, stand_ins, tmp_path, monkeypatch):
    setup = stand_ins["ethos-u55-128"]
    monkeypatch.setenv("PATH", str(setup.executable.parent), prepend=os.pathsep)
    monkeypatch.setenv("EXECUTORCH_ROOT", str(checkout.root))
    program, elf = compile_for(setup.firmware), runner_utils.get_elf_path("corstone-300")
    with (
        checkout.told("corstone-300", trouble="npu_error"),
        pytest.raises(RuntimeError, match="Ethos-U invocation failed"),
    ):
        runner_utils.run_corstone(program, INPUTS, tmp_path / "theirs", "corstone-300", elf)
