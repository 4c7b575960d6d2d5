"""Joins QEMU's core to the functional model of an NPU, through QEMU's debugger interface.

The NPU's registers are a page of QEMU's RAM, with a watchpoint on each. The core stops at each access, and
the model sees it as it would on a bus. So the library and its driver are the ones that ship, and the
instructions that QEMU counts are theirs alone.
"""

import re
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tinykiln.boards import Board
from tinykiln.device.emulators.ethos_u import BusError, EthosU
from tinykiln.device.emulators.ethos_u.npu import BASES
from tinykiln.device.emulators.virtual_npu import BoardBus

_WRITES, _READS = 2, 3
"""The kinds of watchpoint."""
_HIT = re.compile(rb"[;:](r?)watch:([0-9a-f]+)")
_CHUNK = 2000
"""QEMU's packets hold 4,096 characters."""
_POLL_SECONDS = 0.05


class _Debugger:
    """GDB's remote protocol, with the names that Unicorn has for reading and writing memory."""

    def __init__(self, link: socket.socket) -> None:
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self._link, self._unread = link, b""

    def ask(self, request: str) -> bytes:
        """QEMU takes each packet as the acknowledgement of its last reply."""
        packet = request.encode()
        self._link.sendall(b"$%s#%02x" % (packet, sum(packet) % 256))
        while not (reply := re.search(rb"\$([^#]*)#..", self._unread)):
            if not (more := self._link.recv(1 << 16)):
                raise ConnectionError("QEMU has stopped")
            self._unread += more
        self._unread = self._unread[reply.end() :]
        return reply[1]

    def _access(self, request: str) -> bytes:
        if (reply := self.ask(request)).startswith(b"E"):  # data is in lower case
            raise BusError("QEMU's machine has no memory there")
        return reply

    def mem_read(self, address: int, size: int) -> bytes:
        starts = range(address, address + size, _CHUNK)
        replies = (self._access(f"m{at:x},{min(_CHUNK, starts.stop - at):x}") for at in starts)
        return bytes.fromhex(b"".join(replies).decode())

    def mem_write(self, address: int, data: bytes) -> None:
        for offset in range(0, len(data), _CHUNK):
            part = data[offset : offset + _CHUNK]
            self._access(f"M{address + offset:x},{len(part):x}:{part.hex()}")

    def has_ram_at(self, address: int) -> bool:
        with suppress(BusError):
            self.mem_write(address, b"kiln")
            return self.mem_read(address, 4) == b"kiln"
        return False


class QemuNpu:
    def __init__(self, board: Board) -> None:
        assert board.npu
        self._board, self._npu = board, board.npu
        self._model: EthosU | None = None
        # A stop names the start of its watchpoint. The last one covers what the model does not have.
        self._sizes = dict.fromkeys(range(0, BASES.stop, 4), 4)
        self._sizes[BASES.stop] = board.npu.registers.size - BASES.stop

    def fault(self) -> str | None:
        return self._model.fault if self._model else None

    @contextmanager
    def listening(self) -> Iterator[list[str]]:
        """Gives the options for QEMU, which connects to us and must have ended before the block does."""
        with socket.create_server(("127.0.0.1", 0)) as server:
            server.settimeout(_POLL_SECONDS)
            stopping = threading.Event()
            thread = threading.Thread(target=self._accept, args=(server, stopping), daemon=True)
            thread.start()
            link = f"socket,id=npu,host=127.0.0.1,port={server.getsockname()[1]},nodelay=on"
            try:  # with sleep, the clock that counts instructions would run on at each stop
                yield ["-chardev", link, "-gdb", "chardev:npu", "-S", "-icount", "sleep=off"]
            finally:
                stopping.set()
                thread.join()

    def _accept(self, server: socket.socket, stopping: threading.Event) -> None:
        while not stopping.is_set():
            with suppress(TimeoutError), server.accept()[0] as link:
                with suppress(ConnectionError):
                    self._serve(_Debugger(link))
                return

    def _serve(self, qemu: _Debugger) -> None:
        base = self._npu.base
        if not qemu.has_ram_at(base):
            qemu.ask("c")  # and the driver finds no NPU
            return
        model = self._model = EthosU(self._npu.name, BoardBus(qemu, self._board))
        for offset, size in self._sizes.items():
            for kind in (_WRITES, _READS):
                qemu.ask(f"Z{kind},{base + offset:x},{size:x}")
        while hit := _HIT.search(qemu.ask("c")):
            address, kind = int(hit[2], 16), _READS if hit[1] else _WRITES
            offset = address - base
            if kind == _READS:
                qemu.mem_write(address, model.read_register(offset).to_bytes(4, "little"))
            watchpoint = f"{kind},{address:x},{self._sizes[offset]:x}"
            for request in (f"z{watchpoint}", "s", f"Z{watchpoint}"):  # the core stopped before the access
                qemu.ask(request)
            if kind == _WRITES:
                model.write_register(offset, int.from_bytes(qemu.mem_read(address, 4), "little"))
