"""Declarations of the driver's functions, and a body that calls all of them."""


def string(name, text):
    return f".global .b8 {name}[] = {{{', '.join(map(str, text.encode()))}, 0}}; "


VPRINTF = ".extern .func (.param .b32 n) vprintf(.param .b64 f, .param .b64 a); "
ASSERTFAIL = ".extern .func __assertfail(.param .b64 m, .param .b64 f, .param .b32 l, .param .b64 g, .param .b64 s); "
HEAP = ".extern .func (.param .b64 p) malloc(.param .b64 n); .extern .func free(.param .b64 p); "

DECLARATIONS = (
    VPRINTF
    + ASSERTFAIL
    + HEAP
    + string("pattern", "%*d %.3s %lf %#x %c %p\n")
    + """
    .func (.reg .u32 sum) down(.reg .u32 n, .param .align 4 .b8 pair[8]) {
        .reg .pred done; .reg .b32 less; .reg .b64 saved, room; .local .u32 kept[2];
        stacksave.u64 saved; alloca.u64 room, 24, 8; st.local.u32 [room+4], n; st.local.u32 [kept+4], n;
        ld.param.u32 sum, [pair+4]; setp.eq.u32 done, n, 0; @done bra END;
        sub.u32 less, n, 1; call (sum), down, (less, pair);
        END: stackrestore.u64 saved; ret;
    }
    .global .u64 table[2] = {down, down}; .const .align 8 .u32 fixed[4] = {1, 2, 3};
    """
)
EVERYTHING = """
    .local .align 8 .b8 list[48]; .shared .align 16 .b8 tile[512]; .param .align 4 .b8 two[8];
    mov.u64 %rd2, pattern; st.local.v2.u32 [list], {5, %i}; st.local.u64 [list+8], %rd2; st.local.f64 [list+16], 0.5;
    cvta.local.u64 %rd1, list; setp.lt.u32 %p1, %t, 2; @%p1 call (%r1), vprintf, (%rd2, %rd1);
    mov.u64 %rd4, 20; call (%rd3), malloc, (%rd4); st.u32 [%rd3+16], %i; ld.u32 %r2, [%rd3+16]; call free, (%rd3);
    ld.global.u64 %rd5, [table+8]; and.b32 %r3, %t, 3; st.param.u32 [two+4], %t;
    shape: .callprototype (.reg .u32 _) _ (.reg .u32 _, .param .align 4 .b8 _[8]); call (%r4), %rd5, (%r3, two), shape;
    cases: .branchtargets A, B, A, B; brx.idx %r3, cases;
    A: cvta.const.u64 %rd6, fixed; ld.u32 %r5, [%rd6+8]; bra JOIN;
    B: cvta.shared.u64 %rd6, tile; atom.add.u32 %r5, [%rd6+64], 1;
    JOIN: mov.u32 %r6, tile; cp.async.ca.shared.global [%r6+16], [%in], 4, %r3; bar.sync 1, 32;
    setp.gt.u32 %p2, %r4, 2000; @%p2 call __assertfail, (%rd2, %rd2, 17, %rd2, 1);
    add.u32 %r4, %r4, %r5; st.global.u32 [%mine], %r4;
"""
