// A port of the kernel temporal_filter under the stage contract, with the bits of an H100.
// Filtering, fma and the rounding of stores differ between devices, so the shader does them itself, for finite values.
// -DFAULT plants a bug. -DPROBED=X,Y moves the probes to another workgroup. -DCASE gives the bindings of a runner case.
#version 460
#extension GL_EXT_buffer_reference : enable

#ifndef PROBED
#define PROBED 0, 0
#endif

const uvec2 BLOCK = uvec2(16, 8);
layout(local_size_x = 128) in;

#ifdef CASE
layout(std430, buffer_reference, buffer_reference_align = 4) readonly buffer Floats { float values[]; };
#define POINTER Floats // a device address
#define LOAD(pointer, index) pointer.values[index]
const int FIRST_IMAGE = 1;
#define probe(number, value)
#else
layout(std430, binding = 2) buffer Arena { float arena[]; };
#define POINTER uint // a byte offset in the arena
#define LOAD(pointer, index) arena[pointer / 4 + index]
const int FIRST_IMAGE = 3;
layout(std430, binding = 11) writeonly buffer Debug { uint debug[]; };

// `number` is the place of the probe in the sidecar's list.
void probe(uint number, float value) {
    if (gl_WorkGroupID.xy == uvec2(PROBED))
        debug[number * gl_WorkGroupSize.x + gl_LocalInvocationIndex] = floatBitsToUint(value);
}
#endif

layout(std430, binding = 0) readonly buffer Parameters {
    ivec2 size;
    vec2 texel;
    float blend;
    int frame;
    layout(offset = 88) POINTER exposures;
};
layout(binding = FIRST_IMAGE) uniform sampler2D colours;
layout(binding = FIRST_IMAGE + 1) uniform sampler2D depths;
layout(binding = FIRST_IMAGE + 2) uniform sampler2D motions;
layout(binding = FIRST_IMAGE + 3) uniform sampler2D tints;
layout(binding = FIRST_IMAGE + 4) uniform sampler2D old_history;
layout(binding = FIRST_IMAGE + 5, rgba16f) writeonly uniform image2D new_history;
layout(binding = FIRST_IMAGE + 6, rgba8) writeonly uniform image2D picture;
layout(binding = FIRST_IMAGE + 7, r32f) writeonly uniform image2D new_depths;

// GLSL's fma may round twice. An inexact sum is moved to its odd neighbour, so that narrowing rounds as if once.
float fused(float a, float b, float c) {
    precise double product = double(a) * double(b), sum = product + double(c), part = sum - product;
    precise double lost = (product - (sum - part)) + (double(c) - part);
    uvec2 bits = unpackDouble2x32(sum);
    if (lost != 0 && (bits.x & 1) == 0) {
        bool outwards = (lost > 0) == (sum > 0);
        bits = outwards ? uvec2(bits.x + 1, bits.y) : uvec2(bits.x - 1, bits.y - uint(bits.x == 0));
    }
    return float(packDouble2x32(bits));
}

// The last place of binary16 values as large as x.
vec4 half_unit(vec4 x) {
    return uintBitsToFloat(floatBitsToUint(max(abs(x), 1.0 / 16384)) & 0x7f800000u) * (1.0 / 1024);
}

vec4 in_units(vec4 x, vec4 power_of_two) {
    return x * uintBitsToFloat(0x7f000000u - floatBitsToUint(power_of_two));
}

// The H100 cuts a normalised coordinate to 21 fraction bits.
dvec2 position(sampler2D image, vec2 at) {
    return dvec2(floor(at * 2097152) * (1.0 / 2097152)) * textureSize(image, 0);
}

vec4 clamped(sampler2D image, ivec2 index) {
    return texelFetch(image, clamp(index, ivec2(0), textureSize(image, 0) - 1), 0);
}

vec4 nearest(sampler2D image, vec2 at) {
    return clamped(image, ivec2(floor(position(image, at))));
}

// From the centre of the first texel, in 256ths.
ivec2 fine_position(sampler2D image, vec2 at) {
    return ivec2(floor(position(image, at) * 256 + 0.5)) - 128;
}

// Four texels as columns, and their weights in 256ths.
mat4 footprint(sampler2D image, vec2 at, out vec4 weights) {
    ivec2 fine = clamp(fine_position(image, at), ivec2(0), (textureSize(image, 0) - 1) * 256);
    ivec2 first = fine >> 8, part = fine & 255;
    int corner = (part.x * part.y + 128) >> 8;
    weights = vec4(256 - part.x - part.y + corner, part.x - corner, part.y - corner, corner);
    return mat4(clamped(image, first), clamped(image, first + ivec2(1, 0)),
                clamped(image, first + ivec2(0, 1)), clamped(image, first + 1));
}

vec4 linear_unorm8(sampler2D image, vec2 at) {
    vec4 weights;
    mat4 texels = footprint(image, at, weights);
    ivec4 total = ivec4(128);
    for (int i = 0; i < 4; i++) total += int(weights[i]) * 257 * ivec4(round(texels[i] * 255));
    return vec4(dvec4(total >> 8) / 65535);
}

vec4 linear_half(sampler2D image, vec2 at) {
    vec4 weights, largest = vec4(0), total = vec4(0);
    mat4 texels = footprint(image, at, weights);
    for (int i = 0; i < 4; i++) largest = max(largest, abs(texels[i]) * sign(weights[i]));
    vec4 unit = half_unit(largest) * (1.0 / 16);
    for (int i = 0; i < 4; i++) total += weights[i] * trunc(in_units(texels[i], unit));
    total *= unit * (1.0 / 256);
    unit = half_unit(total);
    return sign(total) * floor(in_units(abs(total), unit) + 0.5) * unit;
}

vec4 gather_red(sampler2D image, vec2 at) {
    ivec2 first = fine_position(image, at) >> 8;
    return vec4(clamped(image, first + ivec2(0, 1)).r, clamped(image, first + 1).r,
                clamped(image, first + ivec2(1, 0)).r, clamped(image, first).r);
}

vec4 to_half(vec4 x) {
    return roundEven(in_units(x, half_unit(x))) * half_unit(x);
}

// The H100 cuts to 12 bits, and rounds ties towards zero.
vec4 to_unorm8(vec4 x) {
    return vec4((ivec4(clamp(x, 0, 1) * 4096) * 255 + 2047) >> 12) / 255;
}

void main() {
    uvec2 thread = uvec2(gl_LocalInvocationIndex % BLOCK.x, gl_LocalInvocationIndex / BLOCK.x);
    ivec2 pixel = ivec2(gl_WorkGroupID.xy * BLOCK + thread);
    if (any(greaterThanEqual(pixel, size))) return;

    precise vec2 at = texel * (vec2(pixel) + 0.5);
    probe(0, at.x);
    probe(1, at.y);
    precise vec4 colour = nearest(colours, at);
    probe(2, colour.r);
    precise vec4 motion = vec4(dvec4(round(nearest(motions, at) * 127)) / 127);
    probe(3, motion.x);
    vec4 around = gather_red(depths, vec2(fused(texel.x, 0.5, at.x), fused(texel.y, 0.5, at.y)));
    probe(4, around.x);
    precise vec2 shift = motion.xy * 3;
    vec4 history = linear_half(old_history, vec2(fused(texel.x, shift.x, at.x), fused(texel.y, shift.y, at.y)));
    probe(5, history.r);
    vec4 tint = linear_unorm8(tints, at);
    probe(6, tint.r);

    if (frame != 0) {
        precise vec4 change = colour - history;
        for (int i = 0; i < 4; i++) colour[i] = fused(blend, change[i], history[i]);
        probe(7, colour.r);
    }
    if (frame <= 1 || motion.z > -0.5) imageStore(new_history, pixel, to_half(colour));

    precise vec3 exposed = tint.rgb * colour.rgb * LOAD(exposures, frame);
    probe(8, exposed.r);
    imageStore(picture, pixel, to_unorm8(vec4(exposed, tint.a)));

    precise vec2 to_the_left = vec2(at.x - texel.x, at.y);
    probe(9, to_the_left.x);
#ifdef FAULT
    float left = nearest(depths, fract(to_the_left)).r; // wraps, where the kernel's sampler clamps
#else
    float left = nearest(depths, to_the_left).r;
#endif
    probe(10, left);
    precise float depth = fused(around.w, 0.25, min(min(around.x, around.y), around.z));
    probe(11, depth);
    depth += left;
    probe(12, depth);
    imageStore(new_depths, pixel, vec4(depth));
}
