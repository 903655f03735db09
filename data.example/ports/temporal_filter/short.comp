#version 460
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
layout(local_size_x = 16, local_size_y = 8) in;
layout(binding = 0) readonly buffer Parameters { ivec2 size; vec2 texel; float blend; int frame; };
layout(binding = 1) readonly buffer Exposures { float exposures[]; };
layout(binding = 2) uniform sampler2D colours;
layout(binding = 3) uniform sampler2D depths;
layout(binding = 4) uniform sampler2D motions;
layout(binding = 5) uniform sampler2D tints;
layout(binding = 6) uniform sampler2D old_history;
layout(binding = 7, rgba16f) writeonly uniform image2D new_history;
layout(binding = 8, rgba8) writeonly uniform image2D picture;
layout(binding = 9, r32f) writeonly uniform image2D new_depths;

void main() {
    ivec2 pixel = ivec2(gl_GlobalInvocationID.xy);
    if (any(greaterThanEqual(pixel, size))) return;
    vec2 at = texel * (vec2(pixel) + 0.5);

    vec4 colour = texture(colours, at);
    vec4 motion = texture(motions, at);
    vec4 history = texture(old_history, fma(texel, motion.xy * 3, at));
    if (frame != 0) colour = fma(vec4(blend), colour - history, history);
    if (frame <= 1 || motion.z > -0.5) imageStore(new_history, pixel, vec4(f16vec4(colour)));

    vec4 tint = texture(tints, at);
    imageStore(picture, pixel, vec4(tint.rgb * colour.rgb * exposures[frame], tint.a));

    vec4 around = textureGather(depths, fma(texel, vec2(0.5), at));
    float depth = fma(around.w, 0.2, min(min(around.x, around.y), around.z));
    float left = texture(depths, vec2(at.x - texel.x, at.y)).r;
    imageStore(new_depths, pixel, vec4(depth + left));
}
