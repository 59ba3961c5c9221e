"""Reads firmware's ELF file, and checks that it is for the platform."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from elftools.elf.constants import P_FLAGS, SH_FLAGS
from elftools.elf.descriptions import describe_e_machine
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from oprig_simulators.emulator.platforms import Platform, aliases
from oprig_simulators.errors import BadFirmware, Unsupported


class Piece(NamedTuple):
    """A piece is a section that has contents, or a segment if the file has no sections."""

    address: int
    load_address: int
    data: bytes
    is_code: bool


class Elf:
    def __init__(self, path: Path) -> None:
        self.path = path
        if not path.is_file():
            raise BadFirmware(f"{path} is not a file" if path.exists() else f"there is no {path}")
        try:
            content = path.read_bytes()
        except OSError as error:
            raise BadFirmware(f"{path} cannot be read: {error.strerror}") from None
        if not content.startswith(b"\x7fELF"):
            begins = f"it begins with {content[:8]!r}" if content else "it is empty"
            raise BadFirmware(f"{path} is not an ELF file: {begins}")
        try:
            self._file = ELFFile(io.BytesIO(content))
            self._check_header()
            self.pieces = list(self._pieces(content))
        except BadFirmware:
            raise
        except Exception as error:
            # The library has errors of many kinds for a damaged file.
            raise BadFirmware(f"{path} is a damaged ELF file: {error}") from None

    def _check_header(self) -> None:
        file = self._file
        if file["e_machine"] != "EM_ARM" or file.elfclass != 32:
            machine = describe_e_machine(file["e_machine"])
            machine = file["e_machine"] if machine == "<unknown>" else machine
            raise BadFirmware(
                f"{self.path} is for another machine ({machine}, {file.elfclass}-bit), "
                "and not for an Arm Cortex-M"
            )
        if not file.little_endian:
            raise BadFirmware(f"{self.path} is big-endian, and a Corstone is little-endian")
        if file["e_type"] != "ET_EXEC":
            raise BadFirmware(f"{self.path} is an object file or a library, not linked firmware")

    def _pieces(self, content: bytes) -> Iterator[Piece]:
        sections = [
            section
            for section in self._file.iter_sections()
            if section["sh_flags"] & SH_FLAGS.SHF_ALLOC and section["sh_type"] != "SHT_NOBITS"
        ]
        for segment in self._file.iter_segments("PT_LOAD"):
            start, size = segment["p_offset"], segment["p_filesz"]
            if size and start + size > len(content):
                raise ValueError(f"it ends at byte {len(content):,}, inside a segment")
            data = content[start : start + size]
            if size and not sections:
                is_code = bool(segment["p_flags"] & P_FLAGS.PF_X)
                yield Piece(segment["p_vaddr"], segment["p_paddr"], data, is_code)
            for section in sections:
                offset = section["sh_offset"] - start
                if 0 <= offset < size and (own := data[offset : offset + section["sh_size"]]):
                    is_code = bool(section["sh_flags"] & SH_FLAGS.SHF_EXECINSTR)
                    yield Piece(section["sh_addr"], segment["p_paddr"] + offset, own, is_code)

    def check_fit(self, platform: Platform, vector_table: int | None = None) -> int:
        """Returns the address of the vector table, which is the platform's unless one is given."""
        boot_addresses = platform.boot_addresses if vector_table is None else [vector_table]
        for piece in self.pieces:
            for address in (piece.load_address, piece.address):
                check_place(platform, self.path, address, len(piece.data))
        loaded = [(aliases(piece.load_address)[0], len(piece.data)) for piece in self.pieces]
        for boot in boot_addresses:
            if any(start <= aliases(boot)[0] < start + size for start, size in loaded):
                return boot
        raise BadFirmware(
            f"{self.path} has no vector table at {boot_addresses[0]:#010x}, "
            f"where the {platform.name} boots; it may be linked for another board"
        )

    def find_code(self, instruction: bytes) -> Iterator[int]:
        """Yields each address that holds these bytes. Some may be data among the code."""
        for piece in self.pieces:
            for found in re.finditer(re.escape(instruction), piece.data if piece.is_code else b""):
                if (address := piece.address + found.start()) % 2 == 0:
                    yield address

    def is_code(self, address: int) -> bool:
        return any(
            one.is_code and 0 <= address - one.address < len(one.data) for one in self.pieces
        )

    def place(self, address: int) -> str:
        """Words an address of code, with its function unless the file is stripped."""
        # A damaged table of symbols must not hide the fault that is being explained.
        with suppress(Exception):
            table = self._file.get_section_by_name(".symtab")
            for symbol in table.iter_symbols() if isinstance(table, SymbolTableSection) else ():
                offset = address - (symbol["st_value"] & ~1)
                if symbol["st_info"]["type"] == "STT_FUNC" and 0 <= offset < symbol["st_size"]:
                    return f"{address:#010x} in {symbol.name}"
        return f"{address:#010x}"


def check_place(platform: Platform, path: Path, address: int, size: int) -> None:
    """Raises unless the platform has memory for these bytes of a file."""
    if found := platform.find(address):
        memory, offset = found
        if offset + size <= memory.size:
            return
        address += memory.size - offset
    said = f"{path} has contents at {address:#010x}, {platform.describe(address)}"
    raise Unsupported(said) if platform.is_beyond_qemu(address) else BadFirmware(said)
