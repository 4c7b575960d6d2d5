"""The sizes in which the NPUs are built."""

from dataclasses import dataclass

U55, U65, U85 = range(3)
TABLE_BYTES = 2048


@dataclass(frozen=True)
class NpuVariant:
    product: int
    macs: int
    cores: int = 1
    """Each decodes a stream of weights of its own."""
    shram_kib: int = 0
    """Of each core. The U85 has none."""
    output_group: int = 8
    """The output channels whose weights a U55 or U65 stores together."""
    ports: tuple[int, int] = (1, 1)
    """A U85's, to SRAM and to external memory."""
    microblocks: tuple[tuple[int, int], ...] = ()
    """The rows and columns of output that a U85 can compute at once."""

    @property
    def id(self) -> int:
        return (0x1010_4201, 0x1006_6001, 0x2000_7001)[self.product]

    @property
    def config(self) -> int:
        if self.product == U85:
            sram, external = map(_log2, self.ports)
            details = _log2(self.cores) << 12 | external << 10 | sram << 8 | 1 << 4
        else:
            details = self.shram_kib * self.cores << 8
        return self.product << 28 | details | _log2(self.macs)

    @property
    def address_bits(self) -> int:
        return 32 if self.product == U55 else 40

    @property
    def tables_address(self) -> int:
        """In the NPU's own memory. They take the end of SHRAM, or a memory of their own in a U85."""
        return 0 if self.product == U85 else self.shram_kib * 1024 - TABLE_BYTES


def _log2(count: int) -> int:
    return count.bit_length() - 1


VARIANTS = {
    "ethos-u55-32": NpuVariant(U55, 32, shram_kib=16, output_group=4),
    "ethos-u55-64": NpuVariant(U55, 64, shram_kib=16),
    "ethos-u55-128": NpuVariant(U55, 128, shram_kib=24),
    "ethos-u55-256": NpuVariant(U55, 256, shram_kib=48),
    "ethos-u65-256": NpuVariant(U65, 256, shram_kib=48),
    "ethos-u65-512": NpuVariant(U65, 512, 2, shram_kib=48),
    "ethos-u85-128": NpuVariant(U85, 128, ports=(2, 1), microblocks=((1, 1), (1, 2))),
    "ethos-u85-256": NpuVariant(U85, 256, ports=(2, 1), microblocks=((1, 2), (1, 4), (2, 2))),
    "ethos-u85-512": NpuVariant(U85, 512, 2, ports=(2, 1), microblocks=((1, 4), (2, 2))),
    "ethos-u85-1024": NpuVariant(U85, 1024, 4, ports=(2, 2), microblocks=((1, 4), (2, 2), (2, 4))),
    "ethos-u85-2048": NpuVariant(U85, 2048, 4, ports=(4, 2), microblocks=((1, 4), (2, 2), (4, 4))),
}
