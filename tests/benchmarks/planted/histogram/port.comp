#version 460
layout(local_size_x = 64) in;
layout(std430, binding = 0) readonly buffer Parameters { layout(offset = 24) int n; float low; float density; };
layout(std430, binding = 3) readonly buffer Samples { float samples[]; };
layout(std430, binding = 4) readonly buffer Weights { int weights[]; };
layout(std430, binding = 5) writeonly buffer Counts { int counts[]; };
const int BINS = 24;
shared int copies[2 * BINS];

int binOf(float value) {
    precise float position = (value - low) * density;
    int bin = int(floor(position));
    return clamp(bin, 0, BINS - 1);
}

void main() {
    int channel = int(gl_WorkGroupID.x);
    int tid = int(gl_LocalInvocationID.x);
    if (tid < 2 * BINS)
        copies[tid] = 0;
    barrier();
    // Each half of the workgroup counts in its own copy.
    int mine = (tid >> 5) * BINS;
    for (int i = tid; i < n; i += 64) {
        float value = samples[channel * n + i];
        int bin = binOf(value);
        int weight = weights[i];
        atomicAdd(copies[mine + bin], weight);
    }
    barrier();
    if (tid < BINS) {
        int total = copies[tid] + copies[BINS + tid];
        counts[channel * BINS + tid] = total;
    }
}
