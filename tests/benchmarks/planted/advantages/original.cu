// Generalised advantage estimation: a discounted scan from the last step back, cut where an episode ends.
// `values` has one step more than the others. All are laid out as [step][actor]. One thread an actor.
extern "C" __global__ void advantages(const float *rewards, const float *values, const int *ended, float *gains,
                                      float *returns, int steps, int actors, float gamma, float lambda) {
    int actor = blockIdx.x * blockDim.x + threadIdx.x;
    if (actor >= actors) return;
    float gain = 0.f;
    for (int t = steps - 1; t >= 0; t--) {
        int at = t * actors + actor;
        float reward = fminf(fmaxf(rewards[at], -2.5f), 2.5f), next = ended[at] ? 0.f : values[at + actors];
        gain = (reward + gamma * next - values[at]) + (ended[at] ? 0.f : gamma * lambda) * gain;
        gains[at] = gain;
        returns[at] = gain + values[at];
    }
}
