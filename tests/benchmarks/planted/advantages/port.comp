#version 460
layout(local_size_x = 4, local_size_y = 16) in;
layout(std430, binding = 0) readonly buffer Parameters { layout(offset = 40) int steps; int actors; float gamma; float lambda; };
layout(std430, binding = 3) readonly buffer Rewards { float rewards[]; };
layout(std430, binding = 4) readonly buffer Values { float values[]; };
layout(std430, binding = 5) readonly buffer Ended { int ended[]; };
layout(std430, binding = 6) writeonly buffer Gains { float gains[]; };
layout(std430, binding = 7) writeonly buffer Returns { float returns[]; };
shared float terms[16][4];
shared float decays[16][4];

void main() {
    int u = int(gl_LocalInvocationID.x);
    int v = int(gl_LocalInvocationID.y);
    int actor = int(gl_WorkGroupID.x) * 4 + u;
    precise float carry = 0.0;
    for (int first = (steps - 1) / 16 * 16; first >= 0; first -= 16) {
        int at = (first + v) * actors + actor;
        bool inside = first + v < steps && actor < actors;
        precise float term = 0.0;
        precise float decay = 0.0;
        if (inside) {
            float reward = clamp(rewards[at], -2.5, 2.5);
            bool goesOn = ended[at] == 0;
            float next = goesOn ? values[at + actors] : 0.0;
            term = reward + gamma * next - values[at];
            decay = goesOn ? gamma * lambda : 0.0;
        }
        terms[v][u] = term;
        decays[v][u] = decay;
        barrier(); // the tile is filled
        if (v == 0) {
            for (int i = 15; i >= 0; i--) {
                carry = terms[i][u] + decays[i][u] * carry;
                terms[i][u] = carry;
            }
        }
        barrier(); // the tile is scanned
        if (inside) {
            float gain = terms[v][u];
            gains[at] = gain;
            returns[at] = gain + values[at];
        }
    }
}
