"""The agent's C, and the worker's end of its protocol."""

import socket
import struct
import subprocess
import time

import numpy as np
import pytest

from oprig.cli import main
from oprig_simulators.ethosu.npu import NPUS
from oprig_workers.hardware import frames, link, session, simulation, stored
from oprig_workers.hardware.description import Bank, Hello, Identity
from oprig_workers.hardware.errors import BoardError, InUse, NpuError, SessionLost
from oprig_workers.hardware.frames import BLOCK, Kind, Memory, Outcome, Reply, Span
from oprig_workers.hardware.layout import RESERVED, Stream, TooLarge, lay_out
from oprig_workers.hardware.link import Link
from oprig_workers.hardware.session import Session
from tests.workers.hardware.bench import BUS_FAULT, CYCLES, DONE, STRICT, Bench, Noise, simulate

STORED = stored.stored_program("ethos-u55-128")


@pytest.mark.parametrize("npu", ["ethos-u55-64", "ethos-u65-256", "ethos-u85-256"])
def test_it_builds_cleanly_for_a_cortex_m55_in_under_16_kb_and_with_no_heap(tmp_path, npu):
    elf = simulation.build(tmp_path / "agent.elf", npu, *STRICT)
    text, data = subprocess.check_output(["arm-none-eabi-size", elf]).split()[6:8]
    assert 2000 < int(text) + int(data) < 16_000
    symbols = subprocess.check_output(["arm-none-eabi-nm", elf], text=True)
    assert "oprig_agent_run" in symbols
    assert "alloc" not in symbols


@pytest.mark.parametrize("npu", [npu.name for npu in NPUS.values()])
def test_the_stored_program_is_right_for_each_npu(npu):
    program = stored.stored_program(npu)
    stream, at = program.stream, program.input_offset
    scratch = (bytes(at) + program.input).ljust(stream.scratch_size, b"\xa5")
    status, scratch = simulate(stream.payload, stream.weights, scratch, b"")
    assert (status, scratch[program.output_offset :][:64]) == (DONE, program.output)
    assert len(set(program.output)) > 30
    assert len(stream.payload) + len(stream.weights) + 64 < RESERVED


def test_it_says_what_it_is_and_runs_the_stored_program(board):
    with board.connected() as connection:
        own, counters = connection.check()
    assert str(own.identity) == 'host "port"\\n (an ethos-u55-128 at 400 MHz)'
    assert own.identity.banks == ((2**18, "sram"), (2**18, "flash"), (0, "sram"))
    assert counters == (CYCLES, CYCLES // 2)


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"npu": lambda *parts: (DONE, parts[2])}, "gets 6. of the 64 bytes"),
        ({"npu": lambda *parts: (BUS_FAULT, b"")}, "stored program: the NPU reports a bus fault"),
        ({"cycles": 0}, "says that it is silicon, but its NPU counts no cycles"),
    ],
)
def test_a_board_that_only_seems_to_work_fails_its_check(board, changes, said):
    with board.connected() as connection:
        connection.check()
        vars(board).update(changes)
        with pytest.raises(BoardError, match=said):
            connection.check()


def test_only_blocks_that_the_board_lacks_are_sent(board):
    data = np.random.default_rng(0).bytes(10 * BLOCK + 5)
    changed = data[: 3 * BLOCK] + b"other" + data[3 * BLOCK + 5 :]
    span, sent = Span(Memory.CONSTANTS, BLOCK, len(data)), []
    for own in (data, data, changed):
        with board.connected() as connection:
            sent.append((held := connection.open()).load(span, own))
            assert held.read(span) == own
    assert sent == [len(data), 0, BLOCK]


def test_memory_that_does_not_keep_its_bytes_is_found(board):
    with board.connected() as connection, pytest.raises(BoardError, match="does not keep"):
        # Without an erase, a flash cannot take this.
        connection.open().load(Span(Memory.CONSTANTS, 32, 8), b"\xff" * 8)


@pytest.mark.parametrize("seed", range(4))
def test_a_noisy_line_changes_no_byte_and_runs_no_stream_twice(board, quick_resends, seed):
    board.line = noise = Noise(seed, [0.0005, 0.004][seed % 2])
    # Most of these have to be escaped.
    data = np.random.default_rng(seed).choice([0xC0, 0xDB, 0xDC, 0xDD, 7], 6000).astype("u1")
    with board.connected() as connection:
        own = connection.open()
        for memory in (Memory.ARENA, Memory.CONSTANTS):
            own.load(span := Span(memory, BLOCK, len(data)), data.tobytes())
            assert own.read(span) == data.tobytes()
        for _ in range(10):
            stored.check(own)
        assert connection.resent > 0
    assert (board.runs, noise.spoiled > 5) == (10, True)


def exchange(board, requests):
    """Returns all replies up to that to a last hello."""
    decoder, replies = frames.Decoder(), []
    with socket.create_connection(("127.0.0.1", int(board.url.rpartition(":")[2])), 60) as line:
        line.sendall(b"".join(requests) + frames.encode(Kind.HELLO, 0xFFFF_FFFF, 0))
        while not replies or replies[-1].session != 0xFFFF_FFFF:
            replies += filter(None, decoder.feed(line.recv(2**16)))
    return replies[:-1]


CLAIM = frames.encode(Kind.CLAIM, 1, 1, struct.pack("<II", 5, 0))


def test_no_request_reaches_beyond_its_memory(board):
    """The sanitizers would print, and the bench checks that they do not."""
    rng, size = np.random.default_rng(0), board.arena
    edges = [0, 1, 16, BLOCK, BLOCK + 1, size - 16, size, size + 1, 2**31, 2**32 - 16, 2**32 - 1]
    board.npu, requests = lambda *parts: (DONE, parts[2]), [CLAIM]
    for number in range(2, 1500):
        kind, spans = rng.integers(4, 10), rng.choice(edges, (4, 2)).tolist()
        body = b"".join(struct.pack("<BII", rng.integers(4), *span) for span in spans)
        extra = {Kind.WRITE: min(spans[0][1], 5000), Kind.FILL: 1, Kind.RUN: 27}.get(kind, 0)
        length = 9 + extra if rng.random() < 0.9 else rng.integers(40)
        requests.append(frames.encode(kind, 1, number, body.ljust(length, b"x")[:length]))
        requests.append(rng.bytes(rng.integers(30)) if rng.random() < 0.1 else b"")
    outcomes = [reply.outcome for reply in exchange(board, requests)]
    assert outcomes.count(Outcome.OK) > 30
    assert outcomes.count(Outcome.BAD_REQUEST) > 500
    with board.connected() as connection:
        board.npu = simulate
        exchange(board, [frames.encode(Kind.RELEASE, 1, 2000)])
        connection.check()


def test_a_late_copy_of_a_write_undoes_nothing(board):
    span = bytes(Span(Memory.ARENA, 0, 3))
    old, new = (
        frames.encode(Kind.WRITE, 1, n, span + text) for n, text in [(2, b"old"), (3, b"new")]
    )
    replies = exchange(board, [CLAIM, old, new, old, frames.encode(Kind.READ, 1, 4, span)])
    assert replies[-1] == Reply(Kind.READ, 1, 4, Outcome.OK, b"new")


def test_a_session_learns_that_the_board_has_restarted(board):
    with board.connected() as connection:
        own, board.reset_at = connection.open(), [0]
        with pytest.raises(SessionLost):
            own.read(Span(Memory.ARENA, 0, 4))


def test_another_machine_waits_until_the_holder_has_gone_quiet(board, monkeypatch):
    first, second = Link(board.address()), Link(board.address(), time.monotonic() + 600)
    mine = Session(first, holder=1)
    monkeypatch.setattr(session, "_LOOK_S", 1000)
    with pytest.raises(InUse):
        Session(second, holder=2)
    mine.fill(Span(Memory.ARENA, 0, 4), 1)
    monkeypatch.undo()
    monkeypatch.setattr(session, "LEASE_S", 0.1)
    Session(second, holder=2)
    with pytest.raises(SessionLost):
        mine.read(Span(Memory.ARENA, 0, 4))
    first.close(), second.close()


def test_an_npu_that_hangs_is_told_from_a_board_that_does(board, monkeypatch, quick_resends):
    monkeypatch.setattr(session, "NPU_S", 0.1)
    board.npu = lambda *parts: None
    with board.connected() as connection:
        own = connection.open()
        with pytest.raises(NpuError, match="had not finished"):
            own.run(lay_out([STORED.stream], own.identity).regions[STORED.stream])
    monkeypatch.undo()
    board.npu = simulate
    with board.connected() as connection:
        connection.check()


@pytest.mark.parametrize(
    ("line", "said"),
    [
        (lambda data: b"", r"no answer in \d+ s$"),
        (lambda data: bytes(byte ^ 0x55 for byte in data), "100,000,000 baud; the board printed"),
    ],
)
def test_a_dead_line_is_given_up_with_what_it_printed(board, impatient, line, said):
    board.line = line
    if "printed" in said:
        board.reset_at = [0]
    with board.connected() as connection, pytest.raises(BoardError, match=said):
        connection.revive()


def test_its_owners_command_revives_a_board(board, impatient, tmp_path):
    done = tmp_path / "was reset"
    board.line = lambda data: data if done.exists() else b""
    with board.connected(reset=f"echo {{board}} > '{done}'") as connection:
        connection.revive()
    assert (connection.resets, done.read_text()) == (1, f"{board.url}\n")
    done.unlink()
    failing = pytest.raises(BoardError, match="its reset command exits with 4: no relay")
    with board.connected(reset="echo no relay; exit 4") as connection, failing:
        connection.revive()


@pytest.mark.parametrize("name", link.LINES)
def test_a_line_resets_a_board_and_is_otherwise_left_off(board, impatient, monkeypatch, name):
    levels = []
    monkeypatch.setattr(
        f"serial.urlhandler.protocol_socket.Serial._update_{name}_state",
        lambda port: levels.append(getattr(port, name)),
    )
    board.line = lambda data: data if True in levels else b""
    with board.connected(reset=name) as connection:
        connection.revive()
    assert levels == [False, False, True, False]


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (b"\x02" + bytes(40), "speaks protocol 2"),
        (b"\x01\x01", "makes no sense"),
        (b"\x01\x01\x37\x02" + bytes(27), "an ethos-u55-4, and there is no such NPU"),
    ],
)
def test_a_hello_of_another_agent_is_refused(body, said):
    with pytest.raises(BoardError, match=said):
        Hello.read(body)


@pytest.mark.parametrize("seed", range(50))
def test_a_layout_is_aligned_and_nothing_overlaps(seed):
    rng = np.random.default_rng(seed)
    sizes = [rng.integers(8000, 60000), *(rng.integers(40000, size=2) * rng.integers(2, size=2))]
    banks = tuple(Bank(int(size), "sram") for size in sizes)
    board = Identity(name="", npu="ethos-u55-128", silicon=True, npu_hz=0, banks=banks)
    streams = [
        Stream(rng.bytes(a + 40), rng.bytes(b), c, d, 4 * (a % 9))
        for a, b, c, d in rng.integers(9000, size=(3, 4)).tolist()
    ]
    try:
        layout = lay_out(streams, board)
    except TooLarge:
        return
    for stream, (payload, *regions) in layout.regions.items():
        assert [(payload.offset + stream.header_size) % 16, *(r.offset % 16 for r in regions)] == [
            0
        ] * 4
        assert layout.image[regions[0].offset - layout.place.offset :].startswith(stream.weights)
        used = [np.zeros(bank.size, int) for bank in banks]
        for memory, offset, size in (
            Span(layout.place.memory, 0, RESERVED),
            layout.place,
            *regions[1:],
        ):
            assert offset + size <= len(used[memory])
            used[memory][offset : offset + size] += 1
        assert max(one.max(initial=0) for one in used) == 1


def test_check_describes_a_board_or_says_why_not(agent, capsys):
    with Bench(agent) as board:
        assert main(["board", "check", board.url]) == 0
    assert "262,144 bytes of flash\nIt runs the stored program correctly, in 1,000" in (
        capsys.readouterr().out
    )
    assert main(["board", "check", "nonsense://port"]) == 3
    assert "its port does not open: invalid URL" in capsys.readouterr().err


def test_source_writes_the_agent_and_keeps_an_edited_port(tmp_path):
    command = ["board", "source", str(tmp_path / "app"), "--for", "himax-we2"]
    assert main(command) == 0
    files = sorted((tmp_path / "app").iterdir())
    assert [file.name for file in files] == [
        "oprig_agent.c", "oprig_agent.h", "oprig_agent.mk", "oprig_port.c"
    ]  # fmt: skip
    for file in files:
        file.write_text("edited")
    assert main(command) == 0
    assert [file.read_text() == "edited" for file in files] == [False, False, True, True]
