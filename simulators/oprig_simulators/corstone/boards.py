"""Describes the Corstone boards. Parameters are named as in ExecuTorch's Arm test harness."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CorstoneBoard:
    name: str
    executable: str
    product: str
    """This names the NPU, without its size."""
    stock_macs: int
    stock_system_config: str
    stock_memory_mode: str
    """The three stock values are what ExecuTorch's `setup_testing.sh` builds its firmware for."""
    peripherals: str
    """The parameters of the UARTs, the terminals and the display have this prefix."""
    subsystem: str = ""
    """The parameters of the CPU and the NPU have this prefix."""
    own_parameters: tuple[str, ...] = ()


BOARDS = (
    CorstoneBoard(
        name="corstone-300",
        executable="FVP_Corstone_SSE-300_Ethos-U55",
        product="ethos-u55",
        stock_macs=128,
        stock_system_config="Ethos_U55_High_End_Embedded",
        stock_memory_mode="Shared_Sram",
        peripherals="mps3_board.",
    ),
    CorstoneBoard(
        name="corstone-300-u65",
        executable="FVP_Corstone_SSE-300_Ethos-U65",
        product="ethos-u65",
        stock_macs=256,
        stock_system_config="Ethos_U65_High_End",
        stock_memory_mode="Dedicated_Sram_384KB",
        peripherals="mps3_board.",
    ),
    CorstoneBoard(
        name="corstone-320",
        executable="FVP_Corstone_SSE-320",
        product="ethos-u85",
        stock_macs=128,
        stock_system_config="Ethos_U85_SYS_DRAM_Mid",
        stock_memory_mode="Dedicated_Sram_384KB",
        peripherals="mps4_board.",
        subsystem="mps4_board.subsystem.",
        own_parameters=("vis_hdlcd.disable_visualisation=1",),
    ),
)
