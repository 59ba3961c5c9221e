"""Tells someone whose install lacks a part how to get it."""

import sys

# The markers in pyproject.toml, and the Makefile, say the same.
TOO_NEW_FOR_TOOLCHAIN = (3, 14)


def how_to_install(extra: str) -> str:
    advice = f"install oprig with the extra [{extra}]"
    if extra == "service" or sys.version_info < TOO_NEW_FOR_TOOLCHAIN:
        return advice
    python = ".".join(map(str, sys.version_info[:2]))
    return (
        f"{advice} under Python 3.11 to 3.13: "
        f"the tosa-tools that ExecuTorch needs has no build for Python {python}"
    )
