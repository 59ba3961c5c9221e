import os

import pytest

from oprig_simulators import corstone
from tests.simulators.corstone.checkout import QUANTIZING, Checkout, write_script

U55, SSE_320 = "FVP_Corstone_SSE-300_Ethos-U55", "FVP_Corstone_SSE-320"


@pytest.fixture(autouse=True)
def outside_any_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def checkout(tmp_path):
    checkout = Checkout(tmp_path / "executorch")
    for model in (U55, SSE_320):
        write_script(checkout.executable(model), "true")
    checkout.build("corstone-300", "ethos-u55-128", "Ethos_U55_High_End_Embedded", "Shared_Sram")
    return checkout


def find(**settings):
    return corstone.find({name: str(value) for name, value in settings.items()})


def test_with_nothing_installed_it_says_what_to_set():
    installation = find(PATH="")
    assert installation.setups == []
    assert installation.problem.count("OPRIG_FVP_PATH") == 1


def test_each_board_has_its_own_problem(checkout):
    installation = find(EXECUTORCH_ROOT=checkout.root)
    assert [setup.firmware.npu for setup in installation.setups] == ["ethos-u55-128"]
    assert installation.problem is None
    assert "FVP_Corstone_SSE-300_Ethos-U65 is not here" in installation.problems["ethos-u65"]
    assert "setup_testing.sh" in installation.problems["ethos-u85"]


def test_every_way_to_name_a_rig_finds_it(checkout, monkeypatch):
    executable, elf = checkout.executable(U55), checkout.elf("corstone-300")
    ways = [
        find(PATH=executable.parent, OPRIG_FIRMWARE_PATH=elf),
        find(OPRIG_FVP_PATH=executable.parent, OPRIG_FIRMWARE_PATH=elf.parent),
        find(
            OPRIG_FVP_PATH=f"nowhere{os.pathsep}{executable.parents[2]}",
            OPRIG_FIRMWARE_PATH="executorch/arm_test",
        ),
    ]
    monkeypatch.chdir(checkout.root / "examples")
    for installation in [*ways, find()]:
        (setup,) = installation.setups
        assert (setup.executable, setup.firmware.elf) == (executable, elf)


def test_a_build_is_known_by_its_cmake_cache_and_not_by_its_name(checkout):
    checkout.build("corstone-320", "ethos-u85-512", "Own", "Dedicated_Sram_2MB", ["aten::copy_"])
    with checkout.elf("corstone-320").with_name("CMakeCache.txt").open("a") as cache:
        cache.write("ET_ARM_BAREMETAL_SCRATCH_TEMP_ALLOCATOR_POOL_SIZE:UNINITIALIZED=0x1000\r\n")
    firmware = find(EXECUTORCH_ROOT=checkout.root).setups[1].firmware
    assert (firmware.npu, firmware.system_config) == ("ethos-u85-512", "Own")
    assert (firmware.scratch_pool, firmware.fast_scratch) == (4096, 2 * 2**20)
    assert firmware.has_kernel("aten::copy_.default")
    assert not firmware.has_kernel("aten::add.out")


def test_a_build_has_the_kernels_in_its_list_and_no_other(checkout):
    view, quantize = "executorch_prim::et_view.default", QUANTIZING[0]
    assert not find(EXECUTORCH_ROOT=checkout.root).setups[0].firmware.has_kernel(view)
    cache = checkout.elf("corstone-300").with_name("CMakeCache.txt")
    stock = cache.read_text()
    for listed in (view, ""):
        cache.write_text(stock.replace(",".join(QUANTIZING), listed))
        firmware = find(EXECUTORCH_ROOT=checkout.root).setups[0].firmware
        assert (firmware.has_kernel(view), firmware.has_kernel(quantize)) == (bool(listed), False)


def test_without_a_cache_only_a_stock_name_is_trusted(checkout):
    elf = checkout.elf("corstone-300")
    elf.with_name("CMakeCache.txt").unlink()
    (setup,) = find(EXECUTORCH_ROOT=checkout.root).setups
    assert (setup.firmware.npu, setup.firmware.memory_mode) == ("ethos-u55-128", "Shared_Sram")
    assert setup.firmware.kernels == set(QUANTIZING)
    elf.parent.rename(checkout.elf("mine").parent)
    assert "does not say what the firmware is for" in find(EXECUTORCH_ROOT=checkout.root).problem


def test_firmware_with_a_program_built_in_is_not_offered(checkout):
    cache = checkout.elf("corstone-300").with_name("CMakeCache.txt")
    cache.write_text(cache.read_text().replace("BOOL=ON", "BOOL=OFF"))
    assert "--pte=semihosting" in find(EXECUTORCH_ROOT=checkout.root).problem


def test_an_fvp_that_cannot_start_is_not_offered(checkout):
    write_script(checkout.executable(U55), "echo cannot enable executable stack >&2; exit 127")
    assert "does not start: cannot enable executable" in find(EXECUTORCH_ROOT=checkout.root).problem


def test_the_320_is_given_its_own_python(checkout):
    checkout.build("corstone-320", "ethos-u85-128", "Any", "Dedicated_Sram_384KB")
    libraries = checkout.executable(SSE_320).parents[2] / "python/lib"
    libraries.mkdir(parents=True)
    setups = find(EXECUTORCH_ROOT=checkout.root, LD_LIBRARY_PATH="/own").setups
    assert [setup.environment["LD_LIBRARY_PATH"] for setup in setups] == [
        "/own",
        f"{libraries}:/own",
    ]
