"""Keeps what a hunt has done so far in its folder, so that it can carry on."""

from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, JsonValue, ValidationError

from oprig.errors import SuiteError
from oprig.hunting.settings import HuntSettings

# Out of the way of `*.json` and `*`, which are for the findings.
NAME = ".journal"

ModelT = TypeVar("ModelT", bound=BaseModel)


class _Line(BaseModel):
    key: str
    value: JsonValue


class Journal:
    """A line is appended for each entry. One that a kill cut short is done again."""

    def __init__(self, folder: Path, settings: HuntSettings) -> None:
        self.folder = folder
        self._path = folder / NAME
        self._entries: dict[str, JsonValue] = {}
        if self._path.exists():
            for text in self._path.read_bytes().splitlines():
                try:
                    line = _Line.model_validate_json(text)
                except ValidationError:
                    continue
                self._entries[line.key] = line.value
        elif any(folder.glob("*.json")) or (folder / "report.md").exists():
            raise SuiteError(f"{folder} has files that a hunt would replace; name another folder")
        if "job 0" in self and "drawn 0" not in self:
            raise SuiteError(f"{folder} holds a hunt of an earlier release; name another folder")
        folder.mkdir(parents=True, exist_ok=True)
        if brief := self.facts("brief"):
            # A hunt from before a setting existed ran with its default.
            self._entries["brief"] = {"blocks": False} | brief
        if other := self.differs("brief", settings.model_dump()):
            raise SuiteError(f"{folder} holds another hunt ({other}); name another folder")

    def __contains__(self, key: str) -> bool:
        return key in self._entries

    def get(self, key: str, model: type[ModelT]) -> ModelT | None:
        value = self._entries.get(key)
        return None if value is None else model.model_validate(value)

    def put(self, key: str, value: BaseModel | JsonValue) -> None:
        plain = value.model_dump(mode="json") if isinstance(value, BaseModel) else value
        self._entries[key] = plain
        with self._path.open("a", encoding="utf-8") as file:
            # The line break comes first, so that it also ends a line that was cut short.
            file.write("\n" + _Line(key=key, value=plain).model_dump_json())

    def facts(self, key: str) -> dict[str, JsonValue]:
        known = self._entries.get(key)
        return known if isinstance(known, dict) else {}

    def versions(self, toolchain: str) -> dict[str, str]:
        return {tool: str(version) for tool, version in self.facts(f"versions {toolchain}").items()}

    def differs(self, key: str, facts: dict[str, JsonValue]) -> str | None:
        """Keeps these facts, or says how the ones that were kept are different."""
        known = self.facts(key)
        if changed := [name for name in facts if known.get(name, facts[name]) != facts[name]]:
            shown = {
                name: "by default" if was in (None, []) else was for name, was in known.items()
            }
            return ", ".join(f"{name} {shown[name]}" for name in changed)
        if facts.keys() - known.keys():
            self.put(key, known | facts)
        return None
