// Eight lanes share a pair of columns, which they load as float2.
__device__ float team_sum(float value) {
    for (int distance = 4; distance > 0; distance >>= 1)
        value += __shfl_xor_sync(~0u, value, distance);
    return value;
}

__device__ float blend(float old, float fresh, float momentum) {
    return (1.f - momentum) * old + momentum * fresh;
}

extern "C" __global__ void column_moments(const float2 *x, const float *running, float *means, float *variances,
                                          int rows, int cols, int pitch, float momentum) {
    int member = threadIdx.x & 7;
    int pair = blockIdx.x * 8 + (threadIdx.x >> 3);
    int pairs = (cols + 1) / 2;
    float2 sum = make_float2(0.f, 0.f);
    float2 squares = make_float2(0.f, 0.f);
    if (pair < pairs) {
        for (int r = member; r < rows; r += 8) {
            float2 value = x[r * (pitch / 2) + pair];
            sum.x += value.x;
            sum.y += value.y;
            squares.x += value.x * value.x;
            squares.y += value.y * value.y;
        }
    }
    sum = make_float2(team_sum(sum.x), team_sum(sum.y));
    squares = make_float2(team_sum(squares.x), team_sum(squares.y));
    int c = 2 * pair + member;
    if (member < 2 && c < cols) {
        float total = member ? sum.y : sum.x;
        float power = member ? squares.y : squares.x;
        float mean = total / rows;
        means[c] = blend(running[c], mean, momentum);
        variances[c] = (power - total * mean) / (rows - 1);
    }
}
