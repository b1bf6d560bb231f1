// The trial scripts' plain CUDA library, called through ctypes. Launches use the default stream.
#include <cuda_runtime.h>

static int blocks(int n) { return (n + 255) / 256; }

__global__ void scale_columns_kernel(float* matrix, const float* scale, int n, int width) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) matrix[i] *= scale[i % width];
}

__global__ void slope_grad_kernel(const float* grad, const float* x, float* out, int n, int width) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n && x[i] < 0.f) atomicAdd(out + i % width, grad[i] * x[i]);
}

extern "C" int scale_columns(float* matrix, const float* scale, int rows, int width) {
  scale_columns_kernel<<<blocks(rows * width), 256>>>(matrix, scale, rows * width, width);
  return cudaGetLastError();
}

extern "C" int slope_grad(const float* grad, const float* x, float* out, int rows, int width) {
  slope_grad_kernel<<<blocks(rows * width), 256>>>(grad, x, out, rows * width, width);
  return cudaGetLastError();
}
