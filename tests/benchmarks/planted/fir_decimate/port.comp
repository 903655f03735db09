#version 460
layout(local_size_x = 64) in;
layout(std430, binding = 0) readonly buffer Parameters { layout(offset = 24) int frames; int tapCount; float gain; };
layout(std430, binding = 3) readonly buffer Sound { int sound[]; };
layout(std430, binding = 4) readonly buffer Taps { float taps[]; };
layout(std430, binding = 5) writeonly buffer Result { int result[]; };
shared vec2 window[224];

vec2 frameAt(int position) {
    int at = abs(position);
    if (at >= frames)
        at = max(2 * frames - 2 - at, 0);
    int word = sound[at];
    return vec2(bitfieldExtract(word, 0, 16), word >> 16);
}

void main() {
    int tid = int(gl_LocalInvocationID.x);
    int reach = tapCount / 2;
    int origin = int(gl_WorkGroupID.x) * 192 - reach;
    for (int i = tid; i < 192 + 2 * reach; i += 64)
        window[i] = frameAt(origin + i);
    barrier();
    int frame = int(gl_GlobalInvocationID.x);
    if (3 * frame >= frames)
        return;
    precise vec2 sum = vec2(0.0);
    int newest = 3 * tid + tapCount - 1;
    for (int k = 0; k < tapCount; k++)
        sum = fma(vec2(taps[k]), window[newest - k], sum);
    precise vec2 loud = sum * gain;
    vec2 limited = clamp(loud, -32768.0, 32767.0);
    ivec2 levels = ivec2(roundEven(limited));
    result[frame] = (levels.x & 0xffff) | (levels.y << 16);
}
