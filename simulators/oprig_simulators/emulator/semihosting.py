"""Answers firmware's semihosting calls, which QEMU passes on as gdb's File-I/O requests.

Firmware is not trusted. It gets the plain files of one folder, and no shell.
"""

import errno
import os
import stat
import struct
from collections.abc import Callable
from itertools import count
from pathlib import Path

from oprig_simulators.emulator.platforms import Platform
from oprig_simulators.emulator.qemu import Qemu
from oprig_simulators.errors import Broken

MOST_OPEN_FILES = 64
MOST_NEW_FILES = 4096
MOST_WRITTEN_BYTES = 256 * 2**20
_MOST_NAME_BYTES = 4096
# Descriptors below this are the console's.
_FIRST_FILE = 3
_OPEN_FLAGS = {0x8: os.O_APPEND, 0x200: os.O_CREAT, 0x400: os.O_TRUNC}
# In the protocol's `struct stat`, only the size matters.
_STAT = struct.Struct(">28xQ28x")


class Semihosting:
    def __init__(
        self, qemu: Qemu, platform: Platform, folder: Path, console: Callable[[bytes], None]
    ) -> None:
        self._qemu, self._platform, self._console = qemu, platform, console
        self._folder = folder.resolve()
        self._files: dict[int, int] = {}
        self._created = self._written = 0

    def answer(self, request: str) -> str:
        """Takes a packet such as `Fwrite,1,30000000,d`, and returns the reply."""
        name, *fields = request[1:].replace("/", ",").split(",")
        calls: dict[str, Callable[..., int]] = {
            "open": self._open,
            "close": self._close,
            "read": self._read,
            "write": self._write,
            "lseek": self._seek,
            "fstat": self._stat,
            "isatty": lambda handle: int(handle < _FIRST_FILE),
        }
        try:
            if name not in calls:
                raise OSError(errno.EPERM, name)
            return f"F{calls[name](*(int(field, 16) for field in fields)):x}"
        except OSError as error:
            return f"F-1,{error.errno or errno.EIO:x}"
        except (ValueError, OverflowError):
            return f"F-1,{errno.EINVAL:x}"

    def close(self) -> None:
        for handle in list(self._files):
            self._close(handle)

    def _open(self, address: int, length: int, flags: int, mode: int) -> int:
        name = self._fetch(address, min(length - 1, _MOST_NAME_BYTES))
        path = Path(os.path.realpath(self._folder / os.fsdecode(name)))
        # A hidden file may be a secret, or something that another program will run.
        if not path.is_relative_to(self._folder) or any(
            part.startswith(".") for part in path.relative_to(self._folder).parts
        ):
            raise OSError(errno.EACCES, "outside the folder")
        exists = path.exists()
        if exists and not stat.S_ISREG(path.lstat().st_mode):
            raise OSError(errno.EACCES, "not a plain file")
        if len(self._files) == MOST_OPEN_FILES:
            raise OSError(errno.EMFILE, "too many")
        own = flags & 3 | sum(ours for theirs, ours in _OPEN_FLAGS.items() if flags & theirs)
        if not exists and own & os.O_CREAT and self._created == MOST_NEW_FILES:
            raise Broken(f"the firmware made more than {MOST_NEW_FILES:,} files")
        descriptor = os.open(path, own | os.O_NOFOLLOW, 0o644)
        self._created += not exists
        handle = next(free for free in count(_FIRST_FILE) if free not in self._files)
        self._files[handle] = descriptor
        return handle

    def _close(self, handle: int) -> int:
        if handle >= _FIRST_FILE:
            os.close(self._descriptor(handle))
            del self._files[handle]
        return 0

    def _read(self, handle: int, address: int, size: int) -> int:
        if handle < _FIRST_FILE:
            return 0
        descriptor = self._descriptor(handle)
        left = os.fstat(descriptor).st_size - os.lseek(descriptor, 0, os.SEEK_CUR)
        self._check(address, size := max(0, min(size, left)))
        self._qemu.write(address, data := os.read(descriptor, size))
        return len(data)

    def _write(self, handle: int, address: int, size: int) -> int:
        if handle < _FIRST_FILE:
            self._console(self._fetch(address, min(size, MOST_WRITTEN_BYTES)))
            return size
        descriptor = self._descriptor(handle)
        self._check(address, size)
        gap = os.lseek(descriptor, 0, os.SEEK_CUR) - os.fstat(descriptor).st_size
        self._written += size + max(0, gap)
        if self._written > MOST_WRITTEN_BYTES:
            raise Broken(f"the firmware wrote more than {MOST_WRITTEN_BYTES // 2**20} MiB to files")
        return os.write(descriptor, self._qemu.read(address, size))

    def _seek(self, handle: int, offset: int, whence: int) -> int:
        return os.lseek(self._descriptor(handle), offset, whence) if handle >= _FIRST_FILE else 0

    def _stat(self, handle: int, address: int) -> int:
        size = os.fstat(self._descriptor(handle)).st_size if handle >= _FIRST_FILE else 0
        self._check(address, _STAT.size)
        self._qemu.write(address, _STAT.pack(size))
        # The protocol says to give 0, but QEMU 7.2 would pass that on as the file's length.
        return size

    def _descriptor(self, handle: int) -> int:
        if handle not in self._files:
            raise OSError(errno.EBADF, "not open")
        return self._files[handle]

    def _fetch(self, address: int, size: int) -> bytes:
        self._check(address, size)
        return self._qemu.read(address, size)

    def _check(self, address: int, size: int) -> None:
        found = self._platform.find(address)
        if size and not (found and found[1] + size <= found[0].size):
            raise OSError(errno.EFAULT, "not in memory")
