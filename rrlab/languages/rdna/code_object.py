"""A code object's ELF file: its chip, its kernels with their descriptors and arguments, and its loaded image."""

import io
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import msgpack
from elftools.elf.elffile import ELFFile
from elftools.elf.segments import NoteSegment

from rrlab.errors import Error
from rrlab.languages.rdna import limits
from rrlab.machine.state import WINDOWS

BASE = WINDOWS["module"]  # the address at which an object is loaded
ELF_MAGIC = b"\x7fELF"

# Each with its number in the ELF header's flags.
TARGETS = {
    "gfx1100": 0x41,
    "gfx1101": 0x46,
    "gfx1102": 0x47,
    "gfx1103": 0x44,
    "gfx1150": 0x43,
    "gfx1151": 0x4A,
    "gfx1152": 0x55,
    "gfx1153": 0x58,
    "gfx1200": 0x48,
    "gfx1201": 0x4E,
    "gfx11-generic": 0x54,
    "gfx12-generic": 0x59,
}

_AMDGPU, _HSA = 224, 64  # the ELF header's machine, and its OS ABI
_VERSIONS = range(4, 7)
_METADATA_NOTE = "32"  # pyelftools has no name for its type
_LOADED, _EXECUTABLE = 2, 4  # among a section's flags
_ENTRY_SIZE = 24  # of a symbol, and of a relocation
_RELOCATIONS = {
    1: "ABS32_LO",
    2: "ABS32_HI",
    3: "ABS64",
    4: "REL32",
    5: "REL64",
    6: "ABS32",
    7: "GOTPCREL",
    8: "GOTPCREL32_LO",
    9: "GOTPCREL32_HI",
    10: "REL32_LO",
    11: "REL32_HI",
    13: "RELATIVE64",
    14: "REL16",
}
_DESCRIPTOR = struct.Struct("<2I8xq24x2I2H4x")
_REREADINGS = 256  # of each byte. Names are shared, and read in chunks


class CodeObjectError(Error):
    """A code object is damaged, or uses something that rrlab does not implement."""


class Damage(Exception):
    """What is wrong with a file, in words that follow "is damaged:"."""


@contextmanager
def reading(name: str, part: str) -> Iterator[None]:
    """The libraries that read ELF, DWARF and compressed data answer damage with errors of any type."""
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as error:
        reason = error if isinstance(error, Damage) else f"its {part} cannot be read"
        raise CodeObjectError(f"{name} is damaged: {reason}.") from error


def check_limit(name: str, count: int, what: str, limit: int) -> None:
    if count > limit:
        raise CodeObjectError(f"{name} has {count:,} {what}, and the limit is {limit:,}.")


class MeteredBytes(io.BytesIO):
    """Tables whose entries all point at the same long data would take quadratic time and memory."""

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self._left = min(_REREADINGS * len(data), len(data) + limits.IMAGE_BYTES) + (16 << 20)

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        self._left -= len(data)
        if self._left < 0:
            raise Damage("its tables point at the same data over and over")
        return data


def open_elf(name: str, data: bytes) -> ELFFile:
    """Of any machine. All its sections and segments lie inside the file."""
    with reading(name, "ELF headers"):
        elf = ELFFile(MeteredBytes(data))
        if elf["e_shoff"] + elf["e_shnum"] * elf["e_shentsize"] > len(data):
            raise Damage("it is cut short")
        check_limit(name, max(elf.num_sections(), elf.num_segments()), "sections or segments", limits.HEADERS)
        sections = (each for each in elf.iter_sections() if each["sh_type"] != "SHT_NOBITS")
        if any(each["sh_offset"] + each["sh_size"] > len(data) for each in sections):
            raise Damage("a section lies outside the file")
        if any(each["p_offset"] + each["p_filesz"] > len(data) for each in elf.iter_segments()):
            raise Damage("a segment lies outside the file")
    return elf


def is_for_amd_gpu(data: bytes) -> bool:
    return data.startswith(ELF_MAGIC) and int.from_bytes(data[18:20], "little") == _AMDGPU


class KernelArgument(NamedTuple):
    kind: str  # the metadata's value_kind, such as "global_buffer" or "hidden_block_count_x"
    offset: int
    size: int


class KernelDescriptor(NamedTuple):
    """What the descriptor and the metadata say of a kernel."""

    name: str
    entry: int  # the address of its first instruction, in the object
    shared_size: int
    private_size: int
    arguments_size: int
    resources_1: int  # COMPUTE_PGM_RSRC1
    resources_2: int
    properties: int  # KERNEL_CODE_PROPERTIES
    arguments: Sequence[KernelArgument]
    most_threads: int
    required_block: tuple[int, ...] | None
    unimplemented: str | None  # what it asks of the hardware that rrlab does not give


class ElfSymbol(NamedTuple):
    address: int
    size: int
    is_function: bool


class CodeObject:
    """Addresses are the object's own. While it runs, each is BASE higher.

    - `symbols`: those that the object defines.
    - `pointers`: the addresses that its relocations point at.
    - `code`: the addresses of each section of instructions.
    """

    def __init__(self, name: str, data: bytes) -> None:
        self.name, self.data = name, data
        if not is_for_amd_gpu(data):
            raise CodeObjectError(f"{name} is no code object for an AMD GPU.")
        check_limit(name, len(data), "bytes", limits.IMAGE_BYTES)
        elf = open_elf(name, data)
        self._check_kind(elf)
        with reading(name, "metadata"):
            notes = self._metadata(elf)
            self.target = self._target(elf, notes[0])
        self.generation = int(self.target[3:5])
        with reading(name, "symbols"):
            self.symbols = self._symbols(elf)
        with reading(name, "segments"):
            image = self._loaded(elf)
            self.code = self._code(elf, image)
        with reading(name, "relocations"):
            self.pointers = list(self._relocate(elf, image))
        self.image = bytes(image)
        with reading(name, "description of its kernels"):
            kernels = (self._descriptor(each) for note in notes for each in note["amdhsa.kernels"])
            self.kernels = {each.name: each for each in kernels}

    def word(self, name: str) -> int | None:
        """The initial value of a u32 variable, if the object has one of that name."""
        if (symbol := self.symbols.get(name)) is None:
            return None
        data = self.image[symbol.address : symbol.address + symbol.size]
        if symbol.is_function or len(data) != 4:
            raise CodeObjectError(f"{self.name}: {name} must be a variable of 4 bytes, and it has {len(data):,}.")
        return int.from_bytes(data, "little")

    def _check_kind(self, elf: ELFFile) -> None:
        if self.data[7] != _HSA or elf.elfclass != 64:
            raise CodeObjectError(f"{self.name} is not for the HSA runtime. Build it for amdgcn-amd-amdhsa.")
        if (version := self.data[8] + 2) not in _VERSIONS:
            raise CodeObjectError(
                f"{self.name} is a code object of version {version}, and rrlab reads {_VERSIONS[0]} to "
                f"{_VERSIONS[-1]}. Build it with -mcode-object-version=5."
            )
        if elf["e_type"] == "ET_REL":
            raise CodeObjectError(f"{self.name} is a relocatable object. Link it first, with ld.lld -shared.")
        if elf["e_type"] != "ET_DYN":
            raise CodeObjectError(f"{self.name} is no shared object, as a code object must be.")

    def _metadata(self, elf: ELFFile) -> list[Any]:
        """There is a note for each object that was linked."""
        segments = [each for each in elf.iter_segments() if isinstance(each, NoteSegment)]
        check_limit(self.name, sum(each["p_filesz"] for each in segments), "bytes of metadata", limits.METADATA_BYTES)
        notes = (note for each in segments for note in each.iter_notes() if str(note["n_type"]) == _METADATA_NOTE)
        if not (found := [msgpack.unpackb(note["n_descdata"]) for note in notes]):
            raise Damage("it has no metadata")
        return found

    def _target(self, elf: ELFFile, metadata: Mapping[str, str]) -> str:
        target = target_in(metadata["amdhsa.target"])
        if target not in TARGETS:
            raise CodeObjectError(
                f"{self.name} is for {target}. rrlab runs code for RDNA 3 and RDNA 4: {', '.join(TARGETS)}."
            )
        if elf["e_flags"] & 0xFF != TARGETS[target]:
            raise Damage(f"its metadata is for {target}, and its ELF header is not")
        return target

    def _tables(self, elf: ELFFile, what: str, *kinds: str) -> list[Any]:
        tables = [table for kind in kinds for table in elf.iter_sections(kind)]
        if any(each["sh_entsize"] != _ENTRY_SIZE for each in tables):
            raise Damage(f"its {what} have the wrong size")
        check_limit(self.name, sum(each["sh_size"] for each in tables) // _ENTRY_SIZE, what, limits.SYMBOLS)
        return tables

    def _symbols(self, elf: ELFFile) -> dict[str, ElfSymbol]:
        """An exported one hides a local one of its name."""
        return {
            each.name: ElfSymbol(each["st_value"], each["st_size"], each["st_info"]["type"] == "STT_FUNC")
            for table in self._tables(elf, "symbols", "SHT_SYMTAB", "SHT_DYNSYM")
            for each in table.iter_symbols()
            if each.name and each["st_shndx"] not in ("SHN_UNDEF", "SHN_ABS")
        }

    def _loaded(self, elf: ELFFile) -> bytearray:
        segments = list(elf.iter_segments("PT_LOAD"))
        size = max(each["p_vaddr"] + each["p_memsz"] for each in segments)
        check_limit(self.name, size, "bytes when it is loaded", limits.IMAGE_BYTES)
        image = bytearray(size)
        for each in segments:
            if each["p_filesz"] > each["p_memsz"]:
                raise Damage("a segment is larger than its place")
            image[each["p_vaddr"] : each["p_vaddr"] + each["p_filesz"]] = each.data()
        return image

    def _code(self, elf: ELFFile, image: bytearray) -> list[range]:
        """Disassemblers read sections and loaders read segments, so the two must agree."""
        sections = [each for each in elf.iter_sections() if each["sh_flags"] & _EXECUTABLE]
        check_limit(self.name, sum(each["sh_size"] for each in sections), "bytes of code", limits.CODE_BYTES)
        for start, offset, size in ((each["sh_addr"], each["sh_offset"], each["sh_size"]) for each in sections):
            if start + size > len(image) or image[start : start + size] != self.data[offset : offset + size]:
                raise Damage("its sections and its segments have different code")
        return [range(each["sh_addr"], each["sh_addr"] + each["sh_size"]) for each in sections]

    def _relocate(self, elf: ELFFile, image: bytearray) -> Iterator[int]:
        """Tables that are not loaded have been applied by the linker."""
        for each in elf.iter_sections():
            if each["sh_type"] in ("SHT_REL", "SHT_RELR") and each["sh_flags"] & _LOADED:
                raise CodeObjectError(f"{self.name} has relocations as {each['sh_type']}, which is not implemented.")
        for table in self._tables(elf, "relocations", "SHT_RELA"):
            symbols = elf.get_section(table["sh_link"])
            for each in table.iter_relocations() if table["sh_flags"] & _LOADED else ():
                if each["r_info_type"]:
                    address = self._relocated(each, symbols)
                    struct.pack_into("<Q", image, each["r_offset"], (BASE + address) % (1 << 64))
                    yield address

    def _relocated(self, relocation: Any, symbols: Any) -> int:
        kind = _RELOCATIONS.get(relocation["r_info_type"])
        if kind == "RELATIVE64":
            return int(relocation["r_addend"])
        if kind != "ABS64":
            named = f"R_AMDGPU_{kind}" if kind else f"of type {relocation['r_info_type']}"
            raise CodeObjectError(f"{self.name} has a relocation {named}, which is not implemented.")
        symbol = symbols.get_symbol(relocation["r_info_sym"])
        if symbol["st_shndx"] == "SHN_UNDEF":
            raise CodeObjectError(f"{self.name} uses {symbol.name}, and does not define it. Link it with what does.")
        return int(symbol["st_value"] + relocation["r_addend"])

    def _descriptor(self, kernel: Mapping[str, Any]) -> KernelDescriptor:
        name = _text(kernel[".name"])
        if kernel.get(".kind") == "init":
            raise CodeObjectError(f"{self.name} has constructors that run when it is loaded, which is not implemented.")
        if kernel[".symbol"] not in self.symbols:
            raise Damage(f"{name} has no descriptor")
        address = self.symbols[kernel[".symbol"]].address
        shared, private, distance, resources_1, resources_2, properties, preload = _DESCRIPTOR.unpack_from(
            self.image, address
        )
        if not any(address + distance in each for each in self.code):
            raise Damage(f"{name} starts outside the code")
        size = _count(kernel[".kernarg_segment_size"])
        check_limit(f"{self.name}: {name}", size, "bytes of arguments", limits.ARGUMENT_BYTES)
        arguments = tuple(
            KernelArgument(_text(each[".value_kind"]), _count(each[".offset"]), _count(each[".size"]))
            for each in kernel.get(".args", ())
        )
        if any(each.offset + each.size > size for each in arguments):
            raise Damage(f"an argument of {name} lies outside their segment")
        required = kernel.get(".reqd_workgroup_size")
        return KernelDescriptor(
            name,
            address + distance,
            shared,
            private,
            size,
            resources_1,
            resources_2,
            properties,
            arguments,
            _count(kernel[".max_flat_workgroup_size"]),
            tuple(map(_count, required)) if required else None,
            self._unimplemented(resources_2, preload),
        )

    def _unimplemented(self, resources_2: int, preload: int) -> str | None:
        if preload:
            return "arguments that are preloaded into registers"
        if resources_2 >> 24 & 0x7F:
            return "traps on arithmetic exceptions"
        if self.generation >= 12 and resources_2 >> 6 & 1:
            return "dynamic allocation of vector registers"
        return None


def target_in(triple: str) -> str:
    """The chip in a name such as hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-."""
    return triple.partition("-amdhsa-")[2].removeprefix("unknown").removeprefix("-").partition(":")[0] or triple


def _count(value: object) -> int:
    if not isinstance(value, int) or value < 0:
        raise Damage("its metadata has something else where a size belongs")
    return value


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise Damage("its metadata has something else where a name belongs")
    return value
