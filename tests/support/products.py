"""The usual ways to write an f32 matrix product as a shader. Each gives its text and its grid, for square matrices."""

_BUFFERS = """
layout(binding = 0) readonly buffer A { float a[]; };
layout(binding = 1) readonly buffer B { float b[]; };
layout(binding = 2) writeonly buffer C { float c[]; };
"""


def tiled(side, tile=16):
    """A thread for each element."""
    text = f"""#version 460
    layout(local_size_x = {tile}, local_size_y = {tile}) in; {_BUFFERS}
    const uint N = {side}, T = {tile};
    shared float left[T][T], right[T][T];
    void main() {{
        uint x = gl_LocalInvocationID.x, y = gl_LocalInvocationID.y;
        uint column = gl_GlobalInvocationID.x, row = gl_GlobalInvocationID.y;
        float sum = 0;
        for (uint start = 0; start < N; start += T) {{
            left[y][x] = a[row * N + start + x];
            right[y][x] = b[(start + y) * N + column];
            barrier();
            for (uint k = 0; k < T; k++) sum += left[y][k] * right[k][x];
            barrier();
        }}
        c[row * N + column] = sum;
    }}"""
    return text, (side // tile, side // tile)


def blocked(side, each=4):
    """A thread for each small square, whose sums are in an array."""
    text = f"""#version 460
    layout(local_size_x = 16, local_size_y = 16) in; {_BUFFERS}
    const int N = {side}, R = {each}, T = 16 * R;
    shared float left[T * 16], right[16 * T];
    void main() {{
        int x = int(gl_LocalInvocationID.x), y = int(gl_LocalInvocationID.y);
        int column = int(gl_WorkGroupID.x) * T, row = int(gl_WorkGroupID.y) * T;
        float sums[R][R], factors[R];
        for (int i = 0; i < R; i++) for (int j = 0; j < R; j++) sums[i][j] = 0;
        for (int start = 0; start < N; start += 16) {{
            for (int i = 0; i < R; i++) {{
                left[(y + 16 * i) * 16 + x] = a[(row + y + 16 * i) * N + start + x];
                right[y * T + x + 16 * i] = b[(start + y) * N + column + x + 16 * i];
            }}
            barrier();
            for (int k = 0; k < 16; k++) {{
                for (int j = 0; j < R; j++) factors[j] = right[k * T + x + 16 * j];
                for (int i = 0; i < R; i++) {{
                    float factor = left[(y + 16 * i) * 16 + k];
                    for (int j = 0; j < R; j++) sums[i][j] += factor * factors[j];
                }}
            }}
            barrier();
        }}
        for (int i = 0; i < R; i++) for (int j = 0; j < R; j++)
            c[(row + y + 16 * i) * N + column + x + 16 * j] = sums[i][j];
    }}"""
    return text, (side // (16 * each), side // (16 * each))
