"""Reading a code object: its variables, relocations and hidden arguments, and the files that are refused."""

import io
import struct

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

import rrlab
from rrlab.languages.rdna import limits
from rrlab.languages.rdna.code_object import CodeObject
from tests.fuzz import object_mutants
from tests.support.code_objects import OUT, SOURCE, port_of_source
from tests.support.rdna import compiled, needs_clang, port_of

FILE = rrlab.example_port("k_enc2") / "correct.hsaco"
EXAMPLE = FILE.read_bytes()

_GEOMETRY = """
#define B(name) __builtin_amdgcn_##name()
extern "C" __attribute__((global)) void test(unsigned *out) {
  unsigned sizes[] = {
    B(workgroup_size_x), B(workgroup_size_y), B(workgroup_size_z), B(grid_size_x), B(grid_size_y), B(grid_size_z),
  };
  for (int i = 0; i < 6; i++) out[i] = sizes[i];
#ifdef HIDDEN
  auto hidden = (const unsigned __attribute__((address_space(4))) *)B(implicitarg_ptr);
  for (int i = 0; i < 3; i++) out[6 + i] = hidden[i];
  out[9] = hidden[16] & 0xFFFF;
#endif
}
"""


def patched(at, layout, value):
    data = bytearray(EXAMPLE)
    struct.pack_into(layout, data, at, value)
    return bytes(data)


def section_header(name):
    elf = ELFFile(io.BytesIO(EXAMPLE))
    return elf["e_shoff"] + 64 * elf.get_section_index(name)


def test_the_example_is_described_as_its_source_declares_it():
    module = CodeObject("correct.hsaco", EXAMPLE)
    kernel = module.kernels["dltss_pwin_enc2_layer"]
    assert (module.target, module.generation, len(module.kernels)) == ("gfx1201", 12, 2)
    assert (kernel.most_threads, kernel.arguments[0]) == (128, ("by_value", 0, 176))
    assert kernel.shared_size == 3 * 16 * 512 + 256 * 32
    assert (module.word("d4r_block_z"), module.word("d4r_grid_x")) == (4, None)
    with pytest.raises(rrlab.Error, match="prepared must be a variable of 4 bytes"):
        module.word("prepared")


@needs_clang
@pytest.mark.parametrize(
    "build",
    [
        ("gfx1100", "-O2", "-mcode-object-version=4"),
        ("gfx1151", "-O1"),
        ("gfx1201", "-O0", "-g"),
        ("gfx11-generic", "-O2", "-mcode-object-version=6"),
        ("gfx1200", "-O2", "-Xoffload-linker", "--strip-all"),
    ],
    ids=" ".join,
)
def test_variables_have_their_values_and_pointers_are_relocated(build):
    assert np.array_equal(rrlab.replay(port_of_source(compiled(SOURCE, *build))).view("arg0").values, OUT)


@needs_clang
@pytest.mark.parametrize(("version", "hidden"), [(4, []), (5, [5, 3, 1, 3])])
def test_a_kernel_finds_its_geometry_in_the_packet_and_the_hidden_arguments(version, hidden):
    """From version 5 on, those start with the numbers of blocks, and have the number of dimensions at 64."""
    code = compiled(_GEOMETRY, "gfx1100", "-O2", f"-mcode-object-version={version}", *["-DHIDDEN"] * bool(hidden))
    port = port_of(code, [np.zeros(6 + len(hidden), np.uint32)], grid=(5, 3), block=(8, 4, 2))
    assert rrlab.replay(port).view("arg0").values.tolist() == [8, 4, 2, 40, 12, 2, *hidden]


@needs_clang
@pytest.mark.parametrize(
    ("build", "message"),
    [
        (("gfx1030",), "is for gfx1030. rrlab runs code for RDNA 3 and RDNA 4"),
        (("gfx1100", "-mwavefrontsize64"), "test has waves of 64"),
    ],
)
def test_other_hardware_is_refused_by_name(build, message):
    with pytest.raises(rrlab.Error, match=message):
        rrlab.replay(port_of_source(compiled(SOURCE, *build, "-O2")))


def test_a_launch_that_does_not_fit_is_refused():
    launch = rrlab.example_capture("k_enc2").launches[0]
    with pytest.raises(rrlab.Error, match="256 threads in a block, and the kernel was built for 128 at most"):
        rrlab.replay(rrlab.open_port(launch, FILE, block=(32, 1, 8)))
    with pytest.raises(rrlab.Error, match="8 bytes of arguments, and the kernel takes 176"):
        rrlab.replay(port_of(FILE, [np.zeros(1, np.uint32)]))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (EXAMPLE[:40], "is damaged: its ELF headers cannot be read"),
        (EXAMPLE[:-1], "is damaged: it is cut short"),
        (patched(7, "B", 65), "is not for the HSA runtime"),
        (patched(8, "B", 1), "of version 3, and rrlab reads 4 to 6"),
        (patched(16, "<H", 1), "is a relocatable object. Link it first"),
        (patched(18, "<H", 62), "is no code object for an AMD GPU"),
        (patched(48, "B", 0x41), "its metadata is for gfx1201, and its ELF header is not"),
        (patched(section_header(".text") + 32, "<Q", 1 << 40), "a section lies outside the file"),
        (patched(section_header(".text") + 24, "<Q", 0), "its sections and its segments have different code"),
        (patched(section_header(".dynsym") + 56, "<Q", 12), "its symbols have the wrong size"),
        (EXAMPLE.replace(b"amdhsa.kernels", b"amdhsa.kernelz"), "its description of its kernels cannot be read"),
        (EXAMPLE.replace(b"_layer.kd\0", b"_layer.xx\0"), "dltss_pwin_enc2_layer has no descriptor"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_damage_is_named(data, message):
    with pytest.raises(rrlab.Error, match=f"^port.hsaco .*{message}"):
        CodeObject("port.hsaco", data)


@pytest.mark.parametrize(
    ("limit", "value", "what"),
    [
        ("IMAGE_BYTES", 1000, "bytes"),
        ("IMAGE_BYTES", 100_000, "bytes when it is loaded"),
        ("CODE_BYTES", 1000, "bytes of code"),
        ("HEADERS", 4, "sections or segments"),
        ("SYMBOLS", 4, "symbols"),
        ("METADATA_BYTES", 100, "bytes of metadata"),
        ("ARGUMENT_BYTES", 100, "bytes of arguments"),
    ],
)
def test_limits(monkeypatch, limit, value, what):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(rrlab.Error, match=f"has [0-9,]+ {what}, and the limit is {value:,}"):
        CodeObject("port.hsaco", EXAMPLE)


@needs_clang
@pytest.mark.parametrize("numbers", [range(16), pytest.param(range(16, 200), marks=pytest.mark.sweep)])
def test_mutants_are_read_or_refused(tmp_path, numbers):
    """A short run of `python -m tests.fuzz.object_mutants`."""
    assert {object_mutants.outcome(number, tmp_path)[1] for number in numbers} == {"read", "refused"}
