// Blends the enlarged colour with its history, by a weight that the network chose. In integers, like the network.
#version 460

layout(local_size_x = 32) in;

layout(std430, binding = 0) readonly buffer Parameters { ivec2 size; ivec2 tokens; int reset; };
layout(binding = 1) uniform sampler2D colours;
layout(std430, binding = 2) readonly buffer Head { uint head[]; };
layout(std430, binding = 3) readonly buffer OldHistory { uvec2 old_history[]; };
layout(std430, binding = 4) writeonly buffer Image { uvec2 image[]; };
layout(std430, binding = 5) writeonly buffer History { uvec2 history[]; };
layout(std430, binding = 6) writeonly buffer Luma { uint luma[]; };

uvec2 stored(ivec4 value) {
    return uvec2(packHalf2x16(vec2(value.xy) / 256.0), packHalf2x16(vec2(value.zw) / 256.0));
}

void main() {
    ivec2 pixel = ivec2(gl_GlobalInvocationID.xy);
    if (pixel.x >= size.x) return;
    int place = pixel.y * size.x + pixel.x;
    ivec4 colour = ivec4(round(texelFetch(colours, pixel * textureSize(colours, 0) / size, 0) * 255.0));
    ivec4 old = ivec4(vec4(unpackHalf2x16(old_history[place].x), unpackHalf2x16(old_history[place].y)) * 256.0);
    int chosen = int(unpackHalf2x16(head[(pixel.y / 4 * tokens.x + pixel.x / 4) * 20 + 2]).x * 256.0);
    int keep = reset != 0 ? 0 : 128 + (chosen >> 1);
    ivec4 blended = (old * keep + colour * (256 - keep)) >> 8;
    image[place] = stored(ivec4(blended.rgb, 256));
    history[place] = stored(ivec4(blended.rgb, keep));
    uint lumas = packHalf2x16(vec2((blended.r + 2 * blended.g + blended.b) >> 2) / 256.0);
    for (int row = 0; row < 2; row++) luma[(2 * pixel.y + row) * size.x + pixel.x] = lumas;
}
