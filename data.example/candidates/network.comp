// A toy network: 40 channels for each token of 4x4 pixels, from a 3x3 window of colour and the token's last features.
// It works in integers, so every device gives the same bits.
// -DHOISTED reads the window once, not once for each channel. -DFAULT flips one bit of one value.
#version 460

layout(local_size_x = 32) in;

layout(std430, binding = 0) readonly buffer Parameters { ivec2 size; ivec2 tokens; };
layout(binding = 1) uniform sampler2D colours;
layout(std430, binding = 2) readonly buffer Weights { ivec4 weights[]; };
layout(std430, binding = 3) readonly buffer OldFeatures { uvec2 old_features[]; };
layout(std430, binding = 4) writeonly buffer Features { uvec2 features[]; };
layout(std430, binding = 5) writeonly buffer Head { uint head[]; };

const int CHANNELS = 40, TAPS = 10;

ivec2 token = ivec2(gl_GlobalInvocationID.xy);
int place = token.y * tokens.x + token.x;

ivec4 read(int tap) {
    if (tap == TAPS - 1) {
        return ivec4(vec4(unpackHalf2x16(old_features[place].x), unpackHalf2x16(old_features[place].y)) * 256.0);
    }
    ivec2 extent = textureSize(colours, 0);
    ivec2 texel = token * 4 * extent / size + ivec2(tap % 3, tap / 3) - 1;
    return ivec4(round(texelFetch(colours, clamp(texel, ivec2(0), extent - 1), 0) * 255.0));
}

void main() {
    if (token.x * 4 >= size.x) return;
#ifdef HOISTED
    ivec4 window[TAPS];
    for (int tap = 0; tap < TAPS; tap++) window[tap] = read(tap);
#define INPUT(tap) window[tap]
#else
#define INPUT(tap) read(tap)
#endif
    for (int pair = 0; pair < CHANNELS / 2; pair++) {
        ivec2 sums = ivec2(0);
        for (int tap = 0; tap < TAPS; tap++) {
            for (int side = 0; side < 2; side++) {
                ivec4 products = INPUT(tap) * weights[(2 * pair + side) * TAPS + tap];
                sums[side] += products.x + products.y + products.z + products.w;
            }
        }
        uint values = packHalf2x16(vec2(clamp(sums >> 6, -255, 255)) / 256.0);
#ifdef FAULT
        if (token == ivec2(37, 21) && pair == 9) values ^= 1u;
#endif
        head[place * CHANNELS / 2 + pair] = values;
        if (pair < 2) features[place][pair] = values;
    }
}
