"""The runner `qemu` starts the emulator in this way, as it would start an FVP."""

import argparse
import sys

from oprig_simulators.emulator import command

parser = argparse.ArgumentParser(prog="oprig emulate")
command.add_arguments(parser)
sys.exit(command.run(parser.parse_args()))
