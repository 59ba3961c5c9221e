"""Finds the agent's C source, which ships with the package."""

from pathlib import Path

AGENT = Path(__file__).with_name("agent")
CORE = ("oprig_agent.c", "oprig_agent.h")
PORTS = ("himax-we2",)


def files(port: str | None) -> list[Path]:
    own = sorted((AGENT / port).iterdir()) if port else []
    return [*(AGENT / name for name in CORE), *own]
