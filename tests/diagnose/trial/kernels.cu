// The trial scripts' torch extension. Like many real ones, it checks only its main input.
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/extension.h>

namespace {

constexpr int kThreads = 256;

int blocks(int64_t n) { return (n + kThreads - 1) / kThreads; }

cudaStream_t stream() { return c10::cuda::getCurrentCUDAStream(); }

void check_input(const at::Tensor& x) {
  TORCH_CHECK(x.is_cuda() && x.is_contiguous(), "x must be a contiguous CUDA tensor");
}

__global__ void rotary_kernel(const float* x, const float* inv_freq, float* out, int pairs,
                              int length, int half) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= pairs) return;
  float angle = (i / half % length) * inv_freq[i % half];
  out[2 * i] = x[2 * i] * cosf(angle) - x[2 * i + 1] * sinf(angle);
  out[2 * i + 1] = x[2 * i] * sinf(angle) + x[2 * i + 1] * cosf(angle);
}

__global__ void swish_forward_kernel(const float* x, float* out, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = x[i] / (1.f + expf(-x[i]));
}

__global__ void swish_backward_kernel(const float* grad, const float* x, float* out, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  float s = 1.f / (1.f + expf(-x[i]));
  out[i] = grad[i] * s * (1.f + x[i] * (1.f - s));
}

__global__ void mean_rows_kernel(const float* x, float* out, int rows, int width) {
  int column = blockIdx.x * blockDim.x + threadIdx.x;
  if (column >= width) return;
  float total = 0.f;
  for (int row = 0; row < rows; ++row) total += x[row * width + column];
  out[column] = rows ? total / rows : 0.f;
}

__global__ void softcap_kernel(const float* x, float* out, float cap, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = cap * tanhf(x[i] / cap);
}

// x is (batch, length, width) and inv_freq is (width / 2).
at::Tensor rotary(const at::Tensor& x, const at::Tensor& inv_freq) {
  check_input(x);
  auto out = at::empty_like(x);
  int pairs = x.numel() / 2;
  rotary_kernel<<<blocks(pairs), kThreads, 0, stream()>>>(
      x.data_ptr<float>(), inv_freq.data_ptr<float>(), out.data_ptr<float>(), pairs, x.size(1),
      x.size(2) / 2);
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return out;
}

at::Tensor swish_forward(const at::Tensor& x) {
  check_input(x);
  auto out = at::empty_like(x);
  swish_forward_kernel<<<blocks(x.numel()), kThreads, 0, stream()>>>(
      x.data_ptr<float>(), out.data_ptr<float>(), x.numel());
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return out;
}

at::Tensor swish_backward(const at::Tensor& grad, const at::Tensor& x) {
  check_input(x);
  auto out = at::empty_like(x);
  swish_backward_kernel<<<blocks(x.numel()), kThreads, 0, stream()>>>(
      grad.data_ptr<float>(), x.data_ptr<float>(), out.data_ptr<float>(), x.numel());
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return out;
}

// The mean of each run of rows. The lengths are read on the host, so they belong on the CPU.
at::Tensor segment_mean(const at::Tensor& x, const at::Tensor& lengths) {
  check_input(x);
  TORCH_CHECK(lengths.is_cpu(), "lengths must be a CPU tensor");
  auto counts = lengths.accessor<int64_t, 1>();
  int64_t width = x.size(1), start = 0;
  auto out = at::empty({counts.size(0), width}, x.options());
  for (int64_t i = 0; i < counts.size(0); start += counts[i++]) {
    TORCH_CHECK(counts[i] >= 0 && start + counts[i] <= x.size(0), "lengths do not fit x");
    mean_rows_kernel<<<blocks(width), kThreads, 0, stream()>>>(
        x.data_ptr<float>() + start * width, out.data_ptr<float>() + i * width, counts[i], width);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
  }
  return out;
}

// cap is a CPU scalar tensor, passed to the kernel by value.
at::Tensor softcap(const at::Tensor& x, const at::Tensor& cap) {
  check_input(x);
  TORCH_CHECK(cap.is_cpu() && cap.numel() == 1, "cap must be a CPU scalar");
  auto out = at::empty_like(x);
  softcap_kernel<<<blocks(x.numel()), kThreads, 0, stream()>>>(
      x.data_ptr<float>(), out.data_ptr<float>(), *cap.data_ptr<float>(), x.numel());
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return out;
}

}  // namespace

TORCH_LIBRARY(trial, m) { m.def("softcap(Tensor x, Tensor cap) -> Tensor"); }

TORCH_LIBRARY_IMPL(trial, CUDA, m) { m.impl("softcap", &softcap); }

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("rotary", &rotary);
  m.def("swish_forward", &swish_forward);
  m.def("swish_backward", &swish_backward);
  m.def("segment_mean", &segment_mean);
}
