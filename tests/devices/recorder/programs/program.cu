// Variables, a constant table, stored pointers, a structure by value, a texture, a surface and a graph.
#include <cstdio>
#include <cstring>
#include <vector>

__device__ int calls;
__constant__ float weights[4];
struct Rows { int count; float **rows; };

__global__ void weigh(Rows in, float *out) {
    float sum = 0;
    for (int row = 0; row < in.count; row++) sum += in.rows[row][threadIdx.x] * weights[row];
    out[threadIdx.x] = __sinf(sum);
    if (threadIdx.x == 0) calls++;
}

__global__ void resample(size_t one, cudaTextureObject_t in, cudaSurfaceObject_t out) {
    float value = tex2D<float>(in, threadIdx.x * 0.07f, threadIdx.y * 0.13f);
    surf2Dwrite(value * one, out, 4 * threadIdx.x, threadIdx.y);
}

__global__ void stray(float *out) { out[1 << 30] = 1; }

template <typename T> T *upload(const std::vector<T> &values) {
    T *copy;
    cudaMalloc(&copy, values.size() * sizeof(T));
    cudaMemcpy(copy, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice);
    return copy;
}

int main(int count, char **arguments) {
    std::vector<float> values(128);
    for (int i = 0; i < 128; i++) values[i] = 1.0f / (i + 3);
    float table[4] = {0.3f, 1.7f, -2.1f, 0};
    cudaMemcpyToSymbol(weights, table, sizeof table);
    Rows rows{3, upload(std::vector<float *>{upload(values), upload(values) + 1, upload(values) + 2})};
    float *out = upload(values);
    if (count > 1 && !strcmp(arguments[1], "fault")) {
        stray<<<1, 1>>>(out);
        return cudaDeviceSynchronize() != cudaSuccess;
    }
    for (int frame = 0; frame < 3; frame++) weigh<<<1, 64>>>(rows, out);

    cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
    cudaResourceDesc source{}, target{};
    cudaMallocArray(&source.res.array.array, &format, 16, 8);
    cudaMallocArray(&target.res.array.array, &format, 16, 8, cudaArraySurfaceLoadStore);
    for (auto *each : {&source, &target})
        cudaMemcpy2DToArray(each->res.array.array, 0, 0, values.data(), 64, 64, 8, cudaMemcpyHostToDevice);
    cudaTextureDesc sampling{{cudaAddressModeWrap, cudaAddressModeBorder}, cudaFilterModeLinear};
    sampling.normalizedCoords = 1;
    sampling.borderColor[0] = 0.25f;
    cudaTextureObject_t texture;
    cudaSurfaceObject_t surface;
    cudaCreateTextureObject(&texture, &source, &sampling, nullptr);
    cudaCreateSurfaceObject(&surface, &target);
    resample<<<1, dim3(15, 8)>>>(1, texture, surface);

    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    cudaStreamCreate(&stream);
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    weigh<<<1, 32, 0, stream>>>(rows, out + 64);
    cudaStreamEndCapture(stream, &graph);
    cudaGraphInstantiate(&executable, graph);
    cudaGraphLaunch(executable, stream);

    cudaMemcpy(values.data(), out, 512, cudaMemcpyDeviceToHost);
    for (float value : values) printf("%a ", value);
    cudaMemcpy2DFromArray(values.data(), 64, target.res.array.array, 0, 0, 64, 8, cudaMemcpyDeviceToHost);
    for (float value : values) printf("%a ", value);
    return cudaGetLastError() != cudaSuccess;
}
