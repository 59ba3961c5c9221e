"""Firmware gets one folder, bounded output, and no port. QEMU ends when we do."""

import os
import subprocess
import sys

import psutil
import pytest

from tests.serving import until
from tests.simulators.corstone.test_runs import gone
from tests.simulators.emulator.building import calling, cases

BEFORE = r"""
#include <fcntl.h>
#include <unistd.h>
int _system(const char *), _rename(const char *, const char *);
"""
BODIES = {
    "copy": """
        FILE *from = fopen(argv[0], "rb"), *to = fopen(argv[1], "wb");
        fseek(from, 0, SEEK_END);
        long size = ftell(from) - 2;
        fseek(from, 2, SEEK_SET);
        fwrite((void *)0x70100000, 1, fread((void *)0x70100000, 1, size, from), to);
        return fclose(to);
    """,
    "opens": 'for (; *argv; argv++) printf("%d%d ", !!fopen(*argv, "r"), !!fopen(*argv, "a"));',
    "others": """
        printf("%d %d %d", !_system("touch made"), !remove("kept"), !_rename("kept", "made"));
    """,
    "chatter": "for (;;) write(1, (void *)0x70000000, 1 << 20);",
    "sparse": """
        int file = open("big", O_WRONLY | O_CREAT | O_TRUNC);
        lseek(file, 1 << 30, SEEK_SET);
        write(file, "x", 1);
    """,
    "spin": 'for (send("up\\n");;) {}',
}


@pytest.fixture(scope="module")
def elf(tmp_path_factory):
    return cases(tmp_path_factory.mktemp("limits") / "firmware.elf", BODIES, BEFORE)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "folder/below").mkdir(parents=True)
    return tmp_path / "folder"


def test_files_are_read_and_written_in_the_folder(emulate, elf, folder):
    (folder / "in").write_bytes(data := bytes(range(251)) * 400)
    ran = emulate(elf, "-C", f"cpu0.semihosting-cwd={folder}", *calling("copy", "in", "below/out"))
    assert (ran.status, (folder / "below/out").read_bytes()) == (0, data[2:])


def test_nothing_else_can_be_opened(emulate, elf, folder, tmp_path):
    for path in (tmp_path / "outside", folder / "plain", folder / ".hidden"):
        path.write_text("text")
    (folder / "link").symlink_to(tmp_path / "outside")
    (folder / "up").symlink_to(tmp_path)
    os.mkfifo(folder / "pipe")
    refused = ["../outside", tmp_path / "outside", "link", "up/new", ".hidden", "pipe", "below"]
    ran = emulate(elf, "-C", f"cpu0.semihosting-cwd={folder}", *calling("opens", "plain", *refused))
    assert ran.out.split() == [b"11", *[b"00"] * len(refused)]
    assert not (tmp_path / "new").exists()


def test_it_has_no_shell_and_deletes_nothing(emulate, elf, tmp_path):
    (tmp_path / "kept").touch()
    assert emulate(elf, *calling("others")).out == b"0 0 0"
    assert [path.name for path in tmp_path.iterdir()] == ["kept"]


def test_output_is_bounded(emulate, elf, tmp_path):
    ran = emulate(elf, *calling("chatter"))
    assert (ran.status, len(ran.out)) == (3, 16 * 2**20)
    assert "printed more than 16 MiB" in ran.said
    ran = emulate(elf, *calling("sparse"))
    assert (ran.status, (tmp_path / "big").stat().st_size) == (3, 0)
    assert "wrote more than 256 MiB" in ran.said


def test_it_streams_opens_no_port_and_leaves_nothing_when_killed(elf, tmp_path):
    command = [sys.executable, "-m", "oprig_simulators.emulator", elf, *calling("spin")]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as bridge:
        try:
            assert bridge.stdout.readline() == b"up\n"
            children = (own := psutil.Process(bridge.pid)).children(recursive=True)
            assert "qemu-system-arm" in [child.name() for child in children]
            assert not any(process.net_connections("inet") for process in (own, *children))
        finally:
            bridge.kill()
    until(lambda: all(gone(child.pid) for child in children), "QEMU to end")
    assert list(tmp_path.iterdir()) == []


def test_without_qemu_it_says_what_to_install(emulate, elf, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    ran = emulate(elf)
    assert (ran.status, "apt install qemu-system-arm" in ran.said) == (3, True)
