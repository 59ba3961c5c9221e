"""`pytest --oprig` on tests that are written for ExecuTorch's own Arm harness."""

import shutil
from importlib.metadata import distribution
from unittest import mock

import pytest
from executorch.exir import schema

from oprig_pytest import board, firmware
from tests.clients.pytest_runs import EXAMPLES, NO_PLUGINS, run_pytest

# It imports upstream's marks as early as a user can.
CONFTEST = "from executorch.backends.arm.test import common"
TESTS = """
    import contextlib

    import pytest
    import torch
    from executorch.backends.arm.ethosu import EthosUCompileSpec
    from executorch.backends.arm.test import common
    from executorch.backends.arm.test.tester.arm_tester import ArmTester
    from executorch.backends.arm.test.tester.test_pipeline import EthosU65PipelineINT
    from oprig_pytest import firmware

    torch.manual_seed(0)
    IMAGE = torch.randn(1, 3, 4, 5).to(memory_format=torch.channels_last)
    TABLE = torch.arange(6, dtype=torch.bfloat16).reshape(2, 3)

    class Mixed(torch.nn.Module):
        def forward(self, image, times: int, pair):
            return image + pair[0], pair[1] * times

    class Lookup(torch.nn.Module):
        def forward(self, table, rows):
            return table[rows], torch.full_like(rows, 1)

    @pytest.fixture(scope="module")
    def lowered():
        spec = EthosUCompileSpec("ethos-u85-256", memory_mode="Dedicated_Sram_512KB")
        tester = ArmTester(Lookup(), (TABLE, torch.tensor([1])), spec)
        tester.export().to_edge_transform_and_lower().to_executorch().serialize()
        return tester.stages[tester.cur]

    @pytest.fixture
    def lookup(lowered):
        lowered.use_portable_ops = True
        return lambda rows: lowered.run_artifact((TABLE, torch.tensor(rows)))

    def test_only_where_an_fvp_is_found():
        found = common.corstone300_u65_installed()
        found &= common.arm_executor_runner_exists("corstone-300-u65")
        inputs = (IMAGE, 2, (torch.randn(1, 3, 4, 5), torch.randn(7)))
        EthosU65PipelineINT(Mixed(), inputs, [], run_on_fvp=found).run()

    def test_inputs_that_clip():
        spec = EthosUCompileSpec("ethos-u55-128")
        tester = ArmTester(torch.nn.Tanh(), (torch.rand(16),), spec).quantize().export()
        tester.to_edge_transform_and_lower().to_executorch().serialize()
        tester.run_method_and_compare_outputs(inputs=(torch.linspace(-9, 9, 16),), qtol=1)

    def test_cpu_kernels(lookup):
        torch.testing.assert_close(lookup([1]), (TABLE[1:], torch.tensor([1])), atol=0, rtol=0)

    def test_own_vela_ini(lowered, lookup, monkeypatch, tmp_path):
        (tmp_path / "board.ini").write_text("[Memory_Mode.Own]\\ninherit=Memory_Mode.Shared_Sram")
        flags = ["--arena-cache-size 4000000"]
        spec = EthosUCompileSpec("ethos-u55-64", None, "Own", flags, str(tmp_path / "board.ini"))
        monkeypatch.setattr(lowered, "compile_spec", spec)
        monkeypatch.setitem(firmware.PORTABLE_OPS, "u55", firmware.PORTABLE_OPS["u85"])
        lookup([1])

    def test_cpu_kernels_on_plain_firmware(lowered, lookup):
        lowered.use_portable_ops = False
        lookup([1])

    def test_cpu_kernels_of_another_board(lowered, lookup, monkeypatch):
        monkeypatch.setattr(lowered, "compile_spec", EthosUCompileSpec("ethos-u55-128"))
        lookup([1])

    @pytest.mark.xfail(raises=RuntimeError, strict=True)
    def test_fault(lookup):
        lookup([9])

    @pytest.mark.xfail(strict=True)
    def test_error_under_a_mark(lookup):
        lookup([0, 1])

    def test_error_that_is_swallowed(lookup):
        with contextlib.suppress(Exception):
            lookup([0, 1])

    def test_other_firmware_is_not_ours(lowered, monkeypatch):
        monkeypatch.setattr(lowered, "build_dir_suffix", "_no-such-cpu")
        with pytest.raises(FileNotFoundError):
            lowered.run_artifact((TABLE, torch.tensor([1])))
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("upstream")
    shutil.copy(EXAMPLES / "test_upstream_style.py", folder)
    return folder


@pytest.fixture(scope="module")
def hooked(service, folder):
    files = {"conftest.py": CONFTEST, "test_more.py": TESTS}
    return run_pytest(folder, "--oprig", "--oprig-server", service.url, files=files)


def test_a_miscompile_goes_unseen_without_the_hook(folder):
    # An empty PATH, so that this holds on a machine that has an FVP too.
    done = run_pytest(folder, "test_upstream_style.py", "-k", "neg_of_relu", PATH="")
    assert (done.code, done.outcomes) == (0, {"test_neg_of_relu_u55_INT": "xfail"})


def test_upstreams_comparison_fails_the_miscompile(hooked):
    assert hooked.outcomes["test_relu_u55_INT"] == "pass"
    assert hooked.outcomes["test_neg_of_relu_u55_INT"] == "failure"
    assert "does not match reference output" in hooked.text("test_neg_of_relu_u55_INT")


def test_the_program_goes_to_oprig_as_it_is(hooked, client):
    (job,) = hooked.jobs("test_neg_of_relu_u55_INT")
    record = client.get(job)
    assert record.name == "test_upstream_style.py::test_neg_of_relu_u55_INT"
    assert client.download(record.job["program"]["blob"])[4:6] == b"ET"


def test_a_pipeline_that_looks_for_an_fvp_keeps_its_run_stage(hooked):
    assert hooked.outcomes["test_only_where_an_fvp_is_found"] == "pass"
    assert len(hooked.jobs("test_only_where_an_fvp_is_found")) == 1


def test_inputs_that_clip_are_left_to_upstreams_comparison(hooked):
    assert hooked.outcomes["test_inputs_that_clip"] == "pass"
    assert "clip" in hooked.output


def test_the_board_follows_the_compile_spec(hooked, client):
    record = client.get(hooked.jobs("test_cpu_kernels")[0])
    assert record.target == "ethos-u85-256"
    assert record.job["options"]["memory_mode"] == "Dedicated_Sram_512KB"
    assert hooked.outcomes["test_own_vela_ini"] == "pass"
    options = client.get(hooked.jobs("test_own_vela_ini")[0]).job["options"]
    assert (options["memory_mode"], options["arena_cache_size"]) == ("Own", 4_000_000)
    assert options["vela_ini"].startswith("[Memory_Mode.Own]")


def test_cpu_kernels_need_the_firmware_that_has_them(hooked):
    assert hooked.outcomes["test_cpu_kernels"] == "pass"
    assert hooked.outcomes["test_cpu_kernels_on_plain_firmware"] == "failure"
    assert "calls aten::index.Tensor_out" in hooked.text("test_cpu_kernels_on_plain_firmware")
    assert hooked.outcomes["test_cpu_kernels_of_another_board"] == "failure"
    assert "does not link" in hooked.text("test_cpu_kernels_of_another_board")
    assert hooked.outcomes["test_other_firmware_is_not_ours"] == "pass"


@pytest.mark.parametrize("portable_ops", [False, True])
def test_no_namespace_of_kernels_is_taken_for_granted(portable_ops):
    linked = ["quantized_decomposed::quantize_per_tensor.out"]
    lacking = [
        "quantized_decomposed::dequantize_per_channel.out",
        "cortex_m::quantize_per_tensor.out",
        "executorch_prim::et_view.default",
        "aten::sym_size.int",
    ]
    operators = [schema.Operator(*kernel.split(".")) for kernel in linked + lacking]
    stage = mock.Mock(use_portable_ops=portable_ops, compile_spec=mock.Mock(target="ethos-u85-128"))
    with mock.patch.object(board, "_plan", return_value=mock.Mock(operators=operators)):
        assert board.missing_kernels(stage) == lacking


def test_a_checkouts_own_list_of_kernels_decides():
    script = 'ops_list_u55=(\n  aten::tan.out  # (not aten::sin.out)\n  "${others[@]}"\n)\n'
    linked = firmware.kernels_by(script, "ethos-u65-256", portable_ops=True)
    assert linked == {"aten::tan.out", *firmware.PLAIN}


def test_a_fault_is_the_failure_that_upstream_expects(hooked, client):
    assert hooked.outcomes["test_fault"] == "xfail"
    assert client.get(hooked.jobs("test_fault")[0]).result.cause == "run"


@pytest.mark.parametrize("test", ["test_error_under_a_mark", "test_error_that_is_swallowed"])
def test_no_verdict_is_an_error_whatever_the_test_does(hooked, test):
    assert hooked.outcomes[test] == "error"
    assert "error/invalid_job" in hooked.text(test)


def test_the_summary_says_what_executed(hooked):
    assert "3 jobs on ethos-u55-128: executed command_stream" in hooked.output
    assert "1 job on ethos-u65-256: executed command_stream" in hooked.output
    assert "1 test passed without sending a program to oprig" in hooked.output


HARNESS = "executorch/backends/arm/test"
PROBES = """
    def corstone300_installed(): ...
    def corstone300_u65_installed(): ...
    def corstone320_installed(): ...
"""
INSTALLED = distribution("executorch").version


def executorch(version):
    """pytest runs in the folder of these files, so they come before the real one on its path."""
    return {
        f"executorch-{version}.dist-info/METADATA": f"Name: executorch\nVersion: {version}\n",
        "executorch/__init__.py": "",
        "test_a.py": "def test_passes(): ...",
    }


@pytest.mark.parametrize(
    ("version", "harness", "arguments", "said"),
    [
        ("1.50.0", {}, [], "ExecuTorch 1.4 to 1.6, but this is ExecuTorch 1.50.0"),
        (INSTALLED, {}, [], "runner_utils does not import"),
        (INSTALLED, {"runner_utils.py": PROBES}, [], "has no arm_executor_runner_exists"),
        (
            INSTALLED,
            {"runner_utils.py": f"{PROBES}\n    def arm_executor_runner_exists(name): ..."},
            [],
            "takes no target_board",
        ),
        (INSTALLED, {"common.py": ""}, ["-p", f"{HARNESS.replace('/', '.')}.common"], "too late"),
    ],
)
def test_an_executorch_that_does_not_fit_is_refused(tmp_path, version, harness, arguments, said):
    files = executorch(version) | {f"{HARNESS}/{name}": text for name, text in harness.items()}
    done = run_pytest(tmp_path, "--oprig", *arguments, files=files)
    assert done.code == pytest.ExitCode.USAGE_ERROR
    assert said in done.output
    assert "Traceback" not in done.output


def test_the_flag_counts_where_a_conftest_loads_the_plugin(tmp_path):
    files = executorch("0.7.0") | {"conftest.py": "pytest_plugins = ['oprig_pytest.plugin']"}
    done = run_pytest(tmp_path, "--oprig", files=files, command=NO_PLUGINS)
    assert "but this is ExecuTorch 0.7.0" in done.output
