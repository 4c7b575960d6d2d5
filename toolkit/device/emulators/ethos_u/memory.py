"""Memory as a stream sees it: eight regions on the bus, and the tables inside the NPU."""

from collections.abc import Sequence
from typing import Protocol

from tinykiln.device.emulators.ethos_u.faults import BusFault, Fault, require_at_most
from tinykiln.device.emulators.ethos_u.variants import TABLE_BYTES, U55, NpuVariant

MAX_TRANSFER = 1 << 27


class BusError(Exception):
    """Raised by a bus for an address that the NPU cannot reach."""


class Bus(Protocol):
    def read(self, address: int, size: int) -> bytes: ...

    def write(self, address: int, data: bytes) -> None: ...


class NpuMemory:
    def __init__(self, variant: NpuVariant, bus: Bus, bases: Sequence[int], ports: int) -> None:
        """`ports` is REGIONCFG."""
        self.variant = variant
        self._bus, self._bases, self._ports = bus, bases, ports
        self._tables = bytearray(TABLE_BYTES)
        self._loaded = bytearray(TABLE_BYTES)

    def fetch(self, address: int, size: int, what: str) -> bytes:
        self._check(address, size, what)
        try:
            return self._bus.read(address, size)
        except BusError as error:
            raise BusFault(f"cannot read {size:,} bytes of {what} at {address:#x}") from error

    def read(self, region: int, offset: int, size: int) -> bytes:
        return self.fetch(self._base(region) + offset, size, f"region {region}")

    def write(self, region: int, offset: int, data: bytes) -> None:
        address = self._base(region) + offset
        self._check(address, len(data), f"region {region}")
        if self.variant.product == U55 and self._ports >> 2 * region & 2:
            raise BusFault(f"cannot write region {region}: it is on AXI1, which only reads on an Ethos-U55")
        try:
            self._bus.write(address, data)
        except BusError as error:
            raise BusFault(f"cannot write {len(data):,} bytes of region {region} at {address:#x}") from error

    def load_table(self, address: int, data: bytes) -> None:
        start = address - self.variant.tables_address
        if not 0 <= start <= TABLE_BYTES - len(data):
            raise Fault(f"{len(data):,} bytes at {address:#x} of the NPU's own memory are outside its tables")
        self._tables[start : start + len(data)] = data
        self._loaded[start : start + len(data)] = b"\1" * len(data)

    def table(self, number: int, size: int) -> bytes:
        span = slice(256 * number, 256 * number + size)
        if self._loaded[span].count(1) != size:
            raise Fault(f"the {size:,} bytes of table {number} were never loaded")
        return bytes(self._tables[span])

    def _base(self, region: int) -> int:
        if region >= len(self._bases):
            raise Fault(f"there is no region {region}")
        if self._bases[region] % 16:
            raise BusFault(f"region {region} starts at {self._bases[region]:#x}, which is no multiple of 16")
        return self._bases[region]

    def _check(self, address: int, size: int, what: str) -> None:
        if not 0 <= address <= (1 << self.variant.address_bits) - size:
            raise BusFault(f"{size:,} bytes of {what} at {address:#x} are outside the address space")
        require_at_most(size, MAX_TRANSFER, f"bytes of {what}")
