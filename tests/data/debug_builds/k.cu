struct P { float w; int n[2]; };
__device__ float twice(float v) {
  float r = v * 2;
  return r + 0;
}
extern "C" __global__ void k(float* out, int n) {
  __shared__ float tile[4][8];
  int i = threadIdx.x;
  float a[3]; P p;
  for (int j = 0; j < 3; j++)
    a[j] = i + j;
  p.w = a[i % 3]; p.n[1] = n;
  tile[i / 8][i % 8] = twice(p.w);
  __syncthreads();
  { int i = 5;
    out[threadIdx.x] = tile[0][i] + p.n[1]; }
}
