"""Source lines, from PTX written in the manners of nvcc and of Triton."""

import pytest

import rrlab
from tests.support.kernels import launch_of

FILES = '.file 1 "C:\\\\work\\\\sum.cu"\n.file 2 "/opt/cuda/warp.hpp"\n.file 3 "/opt/cuda/bits.hpp"\n'
INLINED = "function_name $name, inlined_at"


def places(*locs, **options):
    body = "".join(f"\n.loc {loc}\nadd.u32 %r1, %t, {number};" for number, loc in enumerate(locs))
    debugger = rrlab.debug(launch_of(body, declarations=FILES), **options)
    found = []
    while debugger.run_to(opcode="add.u32"):
        found.append(debugger.source and str(debugger.source))
    return found[-len(locs) :]


def test_inlined_code_is_shown_at_the_call_in_the_kernels_own_file():
    locs = ["1 9 5", f"2 40 1, {INLINED} 1 9 5", f"3 7 1, {INLINED} 2 40 1", f"1 2 1, {INLINED} 1 9 5"]
    locs += [f"2 40 1, {INLINED} 1 12 5", "2 8 1 // warp.hpp:8:1 @[ bits.hpp:3:2 @[ sum.cu:20:4 ] ]", "1 0 0"]
    assert places(*locs) == [*(f"sum.cu:{line}" for line in (9, 9, 9, 2, 12, 20)), None]


def test_text_comes_from_comments_or_from_given_files(tmp_path):
    assert places("1 2 0\n//sum.cu:2   x += 1;") == ["sum.cu:2  x += 1;"]
    assert places("1 2 0\n//sum.cu:2 \x1b[2J") == ["sum.cu:2  \\x1b[2J"]
    (tmp_path / "sum.cu").write_bytes("int x;\r\n  x += 2; // é\r\n".encode("utf-16"))
    assert places("1 2 0", sources=tmp_path) == ["sum.cu:2  x += 2; // é"]
    (tmp_path / "warp.hpp").write_text("shuffle();")
    assert places(f"2 1 0, {INLINED} 1 2 0", sources=[tmp_path / "warp.hpp"]) == ["warp.hpp:1  shuffle();"]
    with pytest.raises(rrlab.Error, match="source files or their folders"):
        places("1 2 0", sources=tmp_path / "missing.cu")


def test_a_file_that_only_the_ptx_names_is_not_opened(tmp_path):
    (file := tmp_path / "private.txt").write_text("secret")
    launch = launch_of("\n.loc 1 1 0\nst.global.u32 [%mine], %r5;", declarations=f'.file 1 "{file.as_posix()}"\n')
    assert rrlab.why(launch, "arg1", 0).debugger.source == (file.as_posix(), 1, None)
    assert "private.txt:1  secret" in repr(rrlab.why(launch, "arg1", 0, sources=file))
    assert "private.txt:1  secret" in repr(rrlab.check(launch, sources=file))
