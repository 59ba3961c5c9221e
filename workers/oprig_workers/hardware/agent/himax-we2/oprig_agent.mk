# Build with `make APP_TYPE=oprig_agent`. The SDK compiles every C file in this folder.
override SCENARIO_APP_SUPPORT_LIST := $(APP_TYPE)

# Arm's driver comes with the SDK's TFLite Micro, of which nothing else is linked.
LIB_SEL = pwrmgmt tflmtag2412_u55tag2411
MID_SEL =

override OS_SEL :=
override TRUSTZONE := y
override TRUSTZONE_TYPE := security
override TRUSTZONE_FW_TYPE := 1
override EPII_USECASE_SEL := drv_onecore_cm55m_s_only

# The SDK's first example has a section for an arena in SRAM.
EXAMPLE = $(SCENARIO_APP_ROOT)/allon_sensor_tflm/allon_sensor_tflm
override LINKER_SCRIPT_FILE := $(EXAMPLE).$(if $(filter arm,$(TOOLCHAIN)),sct,ld)
