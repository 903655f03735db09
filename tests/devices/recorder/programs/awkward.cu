// usage: awkward threads|waits|ends|large|memories|builds|graphs. As a library, it also gives threads() to Python.
#include <cstdio>
#include <string>
#include <thread>
#include <vector>

#include <cooperative_groups.h>

#define KERNEL extern "C" __global__ void

KERNEL scale(float *data, float gain) { data[threadIdx.x] = data[threadIdx.x] * gain + 1; }
KERNEL rank(float *data) {
    unsigned rank;
    asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
    data[blockIdx.x * 32 + threadIdx.x] += rank;
}
KERNEL await_host(volatile int *flag, float *data) {
    while (!*flag) {}
    data[threadIdx.x] += 1;
}
KERNEL backwards(float *end) { end[-1 - int(threadIdx.x)] = threadIdx.x; }
KERNEL reverse(float *data) {
    auto grid = cooperative_groups::this_grid();
    float value = data[127 - grid.thread_rank()];
    grid.sync();
    data[grid.thread_rank()] = value;
}
KERNEL of_its_build(float *data) {
    float value = data[threadIdx.x];
    asm("{.reg .f32 p; mul.f32 p, %0, %0; add.f32 %0, p, %0;}" : "+f"(value));  // which only ptxas can contract
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    value = -value;
#endif
    data[threadIdx.x] = value;
}

static float *filled(int count = 128) {
    std::vector<float> values(count);
    for (int i = 0; i < count; i++) values[i] = 1.0f / (i + 3);
    float *data;
    cudaMalloc(&data, 4 * count);
    cudaMemcpy(data, values.data(), 4 * count, cudaMemcpyHostToDevice);
    return data;
}

static void print(const float *data) {
    float values[128];
    cudaDeviceSynchronize();
    cudaMemcpy(values, data, sizeof values, cudaMemcpyDefault);
    for (float value : values) printf("%a ", value);
    fflush(stdout);
}

// Their buffers are neighbours, and each thread also writes to its own between launches.
extern "C" void threads() {
    float *buffers[2];
    auto work = [&](int number) {
        cudaStream_t stream;
        cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
        float *data = buffers[number] = filled();
        for (int round = 0; round < 8; round++) {
            scale<<<1, 128, 0, stream>>>(data, 0.3f + number);
            cudaMemsetAsync(data + 4 * round, 0, 16, stream);
        }
        cudaStreamSynchronize(stream);
    };
    std::thread first(work, 0), second(work, 1);
    first.join();
    second.join();
    std::thread([&] { print(buffers[0]), print(buffers[1]); }).join();
}

static void waits() {
    int *flag;
    float *data = filled();
    cudaMallocHost(&flag, sizeof *flag);
    *flag = 0;
    scale<<<1, 128>>>(data, 2);
    await_host<<<1, 128>>>(flag, data);
    scale<<<1, 128>>>(data, 3);
    *flag = 1;
    cudaDeviceSynchronize();
    scale<<<1, 128>>>(data, 5);
    print(data);
}

static void ends() {
    float *padded = filled(300), *first = filled(), *second = filled();
    backwards<<<1, 64>>>(padded + 300);
    backwards<<<1, 64>>>(first + 128);  // which is where the second starts
    print(padded + 172), print(first), print(second);
}

static void large() {
    float *data;
    cudaMalloc(&data, size_t(6) << 30);
    cudaMemcpy(data += 1 << 30, filled(), 512, cudaMemcpyDeviceToDevice);
    scale<<<1, 128>>>(data, 2);
    print(data);
}

// Managed, pinned and pooled memory, in cooperative launches.
static void memories() {
    float *buffers[3];
    cudaMallocManaged(&buffers[0], 512);
    cudaMallocHost(&buffers[1], 512);
    cudaMallocAsync(&buffers[2], 512, 0);
    for (float *data : buffers) {
        void *arguments[] = {&data};
        cudaMemcpy(data, filled(), 512, cudaMemcpyDefault);
        cudaLaunchCooperativeKernel((void *)reverse, 4, 32, arguments);
        print(data);
    }
}

// Two branches, a copy, a cluster, a function of the host and a child graph.
static cudaGraph_t captured(cudaStream_t stream, float *left, float *right, float gain) {
    cudaStream_t other;
    cudaEvent_t event;
    cudaGraph_t graph, child;
    cudaStreamCreate(&other);
    cudaEventCreate(&event);
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    scale<<<1, 32, 0, stream>>>(right, -gain);
    cudaStreamEndCapture(stream, &child);

    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    cudaMemsetAsync(left, 0, 16, stream);
    cudaEventRecord(event, stream);
    cudaStreamWaitEvent(other, event);
    scale<<<1, 128, 0, other>>>(right, gain);
    cudaLaunchAttribute cluster{cudaLaunchAttributeClusterDimension};
    cluster.val.clusterDim = {2, 1, 1};
    cudaLaunchConfig_t configuration{4, 32, 0, stream, &cluster, 1};
    cudaLaunchKernelEx(&configuration, rank, left);
    cudaEventRecord(event, other);
    cudaStreamWaitEvent(stream, event);
    cudaMemcpyAsync(right, left, 256, cudaMemcpyDeviceToDevice, stream);
    cudaLaunchHostFunc(stream, [](void *) { printf("host "); }, nullptr);
    cudaStreamEndCapture(stream, &graph);

    cudaGraphNode_t nodes[8], added;
    size_t count = 8;
    cudaGraphGetNodes(graph, nodes, &count);
    cudaGraphAddChildGraphNode(&added, graph, nodes, count, child);
    return graph;
}

// Launches 3, 3, 2 and 3 kernels.
static void graphs() {
    float *left = filled(), *right = filled(), gain = 7;
    cudaStream_t stream;
    cudaGraphExec_t executable;
    cudaStreamCreate(&stream);
    cudaGraph_t graph = captured(stream, left, right, 0.3f);
    cudaGraphInstantiate(&executable, graph);
    cudaGraphLaunch(executable, stream);

    cudaGraphNode_t nodes[8];
    size_t count = 8;
    cudaGraphGetNodes(graph, nodes, &count);
    void *arguments[] = {&right, &gain};
    cudaKernelNodeParams changed{(void *)scale, 1, 96, 0, arguments};
    cudaGraphExecKernelNodeSetParams(executable, nodes[1], &changed);
    cudaGraphLaunch(executable, 0);
    cudaGraphNodeSetEnabled(executable, nodes[1], 0);
    cudaGraphLaunch(executable, cudaStreamPerThread);
    cudaGraphNodeSetEnabled(executable, nodes[1], 1);
    cudaDeviceSynchronize();

    cudaGraphExecUpdateResultInfo outcome;
    cudaGraph_t newer = captured(stream, right, left, 1.7f);
    cudaGraphExecUpdate(executable, newer, &outcome);
    cudaGraphDestroy(newer);
    cudaGraphDestroy(graph);
    cudaGraphLaunch(executable, stream);
    cudaGraphExecDestroy(executable);
    print(left), print(right);
}

static void builds() {
    float *data = filled();
    of_its_build<<<1, 128>>>(data);
    print(data);
}

int main(int, char **arguments) {
    std::string part = arguments[1];
    if (part == "threads") threads();
    if (part == "waits") waits();
    if (part == "ends") ends();
    if (part == "large") large();
    if (part == "memories") memories();
    if (part == "builds") builds();
    if (part == "graphs") graphs();
    return cudaGetLastError() != cudaSuccess;
}
