import cupy
import numpy as np
from cupy.cuda import runtime, texture

SOURCE = """
extern "C" __global__ void rotate(float *out, cudaTextureObject_t image, float angle) {
    float x = threadIdx.x / 32.f - 0.5f, y = blockIdx.x / 24.f - 0.5f;
    float u = x * cosf(angle) - y * sinf(angle), v = x * sinf(angle) + y * cosf(angle);
    out[blockIdx.x * 32 + threadIdx.x] = tex2D<float>(image, u + 0.5f, v + 0.5f);
}
"""
rotate = cupy.RawKernel(SOURCE, "rotate")
pixels = np.random.default_rng(1).random((24, 32), np.float32)
layout = texture.ChannelFormatDescriptor(32, 0, 0, 0, runtime.cudaChannelFormatKindFloat)
sampling = texture.TextureDescriptor(
    (runtime.cudaAddressModeMirror,) * 2,
    runtime.cudaFilterModeLinear,
    runtime.cudaReadModeElementType,
    normalizedCoords=1,
)
array = texture.CUDAarray(layout, 32, 24)
array.copy_from(pixels)
in_array = texture.ResourceDescriptor(runtime.cudaResourceTypeArray, cuArr=array)
rows = cupy.asarray(pixels)
in_rows = texture.ResourceDescriptor(
    runtime.cudaResourceTypePitch2D, arr=rows, chDesc=layout, width=32, height=24, pitchInBytes=128
)
rotated = cupy.asarray(np.zeros_like(pixels))


def main():
    for resource, angle in ((in_array, 0.4), (in_rows, 1.3)):
        image = texture.TextureObject(resource, sampling)
        rotate((24,), (32,), (rotated, image, np.float32(angle)))
        print(rotated.tolist())


if __name__ == "__main__":
    main()
    print(cupy.tanh(rotated).sum(axis=0).tolist())
