"""Damaged copies of our own code objects, bundles and listings. From the repository's root:

    python -m tests.fuzz.object_mutants SECONDS [FIRST]

SECONDS are of processor time. Anything but rrlab.Error is a finding, and so is a case that takes long or much memory.
"""

import collections
import faulthandler
import functools
import io
import itertools
import random
import sys
import tempfile
import time
import traceback
import types
from pathlib import Path

import msgpack
from elftools.elf.elffile import ELFFile

import rrlab
from rrlab.languages.rdna.code_object import CodeObject
from rrlab.languages.rdna.disassembler import read_code_object
from rrlab.languages.rdna.lower import lower
from rrlab.languages.rdna.start import argument_segment
from rrlab.languages.rdna.syntax import Disassembly
from tests.fuzz.mutation import mutated
from tests.support.code_objects import SOURCE, bundled, compressed
from tests.support.rdna import compiled

_BUILDS = (
    ("gfx1100", "-O2", "-gline-tables-only"),
    ("gfx1201", "-O2", "-g", "-gembed-source"),
    ("gfx1201", "-O0", "-g"),
    ("gfx1100", "-O1", "-gdwarf-4", "-mcode-object-version=4"),
)
_ODD_VALUES = (None, True, -1, 0, 3, 1 << 31, (1 << 64) - 1, 1.5, "", "test", "\x1b[2J", b"x", [], [[]], {}, [1, 2])
_LAUNCH = types.SimpleNamespace(grid=(2, 1, 1), block=(32, 1, 1), shared=0, args=bytes(16))
_SLOW_SECONDS, _HUNG_SECONDS = 3, 120
_ADDRESS_SPACE = 4 << 30


@functools.cache
def _seed(build):
    data, text = read_code_object(compiled(SOURCE, *build))
    elf = ELFFile(io.BytesIO(data))
    sections = (each for each in elf.iter_sections() if each["sh_size"] and each["sh_type"] != "SHT_NOBITS")
    parts = {each.name: range(each["sh_offset"], each["sh_offset"] + each["sh_size"]) for each in sections}
    parts["program headers"] = range(64 + 56 * elf.num_segments())
    parts["section headers"] = range(elf["e_shoff"], len(data))
    return data, text.encode(), parts


def _damaged_within(data, part, rng):
    """Nothing moves, so the rest stays readable."""
    data = bytearray(data)
    for _ in range(rng.choice((1, 1, 2, 4))):
        at, other = rng.choice(part), rng.choice(part)
        match rng.randrange(4):
            case 0:
                data[at] ^= 1 << rng.randrange(8)
            case 1:
                data[at] = rng.choice((0, 1, 0x7F, 0x80, 0xFF, data[other]))
            case 2:
                size = min(rng.choice((4, 8, 24)), part.stop - max(at, other))
                data[at : at + size] = data[other : other + size]
            case _:
                size = min(rng.choice((2, 4, 8)), part.stop - at)
                number = rng.choice((0, -1, rng.randrange(len(data)), 1 << rng.randrange(8 * size)))
                data[at : at + size] = (number % 256**size).to_bytes(size, "little")
    return bytes(data)


def _with_other_metadata(data, part, rng):
    """Still valid MessagePack of the same length: the language's name gives or takes the difference."""
    start, size = part.start + 20, int.from_bytes(data[part.start + 4 : part.start + 8], "little")
    metadata = msgpack.unpackb(data[start : start + size])
    kernel = metadata["amdhsa.kernels"][0]
    for unused in (".language", ".language_version", ".sgpr_spill_count", ".vgpr_spill_count"):
        kernel.pop(unused, None)
    holder = rng.choice((metadata, kernel, kernel, rng.choice(kernel[".args"])))
    key = rng.choice(list(holder))
    holder[key] = rng.choice(_ODD_VALUES)
    if rng.random() < 0.2:
        del holder[key]
    missing = size - len(msgpack.packb(metadata | {"filler": ""}))
    fillings = (msgpack.packb(metadata | {"filler": "x" * (missing - less)}) for less in range(3))
    return next((data[:start] + each + data[start + size :] for each in fillings if len(each) == size), data)


def mutant(number):
    """What is damaged, the file, and a listing to lie beside it."""
    rng = random.Random(number)
    build = rng.choice(_BUILDS)
    data, text, parts = _seed(build)
    debug = [each for name, each in parts.items() if name.startswith(".debug")]
    kind = rng.choice(("ELF", "ELF", "metadata", "DWARF", "DWARF", "code", "bundle", "listing"))
    match kind:
        case "ELF" if rng.random() < 0.1:
            data = data[: rng.randrange(len(data))]
        case "ELF":
            others = [each for each in parts.values() if each not in debug]
            data = _damaged_within(data, rng.choice([*others, *others[-2:] * 3]), rng)
        case "metadata":
            data = rng.choice((_damaged_within, _with_other_metadata, _with_other_metadata))(data, parts[".note"], rng)
        case "DWARF":
            data = _damaged_within(data, rng.choice([*debug, parts[".debug_info"], parts[".debug_line"]]), rng)
        case "code":
            functions = [each for each in CodeObject("seed", data).symbols.values() if each.is_function]
            address, size, _ = rng.choice(functions)
            start = parts[".text"].start + address - CodeObject("seed", data).code[0].start
            data = _damaged_within(data, range(start, start + size), rng)
        case "bundle":
            data = bundled({build[0]: data})
            if rng.random() < 0.6:
                data = _damaged_within(data, range(160), rng)
            if rng.random() < 0.6:
                data = compressed(data, rng.choice(("zlib", "zstd")), rng.randint(1, 3))
                data = _damaged_within(data, range(rng.choice((32, len(data)))), rng)
        case "listing":
            lines = text.split(b"\n")
            at = rng.choice([at for at, line in enumerate(lines) if b"s_code_end" not in line and b"s_nop" not in line])
            instruction, *rest = lines[at].partition(b"//")
            lines[at] = mutated(instruction.rstrip(), rng) + b" " + b"".join(rest)
            text = b"\n".join(lines) if rng.random() < 0.8 else mutated(text, rng)
    return kind, data, text


def read_whole(folder, data, text):
    """Everything short of running it. Raises rrlab.Error if the file is refused."""
    (folder / "port.hsaco").write_bytes(data)
    (folder / "port.lst").write_bytes(text)
    data, text = read_code_object(folder / "port.hsaco")
    module = CodeObject("port.hsaco", data)
    for kernel in module.kernels.values():
        argument_segment(kernel, _LAUNCH)
        program = lower(module, Disassembly(text), kernel)
        listing = program.listing
        assert listing.text.count("\n") >= program.origins[-1].line - 1
        variables = list(listing.variables_in_memory())
        for origin in program.origins[::16]:
            assert listing.call_depth(origin) >= 0
            for file, line in listing.source_lines(origin):
                assert line > 0
                listing.source_text(file)
            variables += listing.variables(origin)
        for each in variables:
            each.scalar_at(each.start + each.type.size // 2)


def outcome(number, folder):
    kind, data, text = mutant(number)
    try:
        read_whole(folder, data, text)
    except rrlab.Error:
        return kind, "refused"
    return kind, "read"


def main(seconds, first=0):
    import resource  # only on Unix

    resource.setrlimit(resource.RLIMIT_AS, (_ADDRESS_SPACE, _ADDRESS_SPACE))
    counts, deadline = collections.Counter(), time.process_time() + seconds
    with tempfile.TemporaryDirectory() as folder:
        for number in itertools.takewhile(lambda _: time.process_time() < deadline, itertools.count(first)):
            faulthandler.dump_traceback_later(_HUNG_SECONDS, exit=True)
            start = time.process_time()
            try:
                counts[outcome(number, Path(folder))] += 1
            except Exception:
                counts["any", "findings"] += 1
                print(f"case {number}:", traceback.format_exc(limit=-3), flush=True)
            if (spent := time.process_time() - start) > _SLOW_SECONDS:
                counts["any", "findings"] += 1
                print(f"case {number} takes {spent:.0f} s", flush=True)
    faulthandler.cancel_dump_traceback_later()
    for (kind, result), count in sorted(counts.items()):
        print(f"{kind:<10}{result:<10}{count:>8,}")
    return 1 if counts["any", "findings"] else 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
