// The Driver on NVIDIA's runtime and libraries.
#include "backends/cuda/plugin/algorithms.hpp"
#include "backends/cuda/plugin/compiler.hpp"
#include "backends/cuda/plugin/handles.hpp"

namespace tenon::cuda {
namespace {

// What cuBLAS advises for Hopper. Without one, each captured graph would allocate its own.
constexpr std::size_t cublas_workspace_bytes = std::size_t{32} << 20U;

cudaMemcpyKind kind_of(Route route) {
  return route == Route::within    ? cudaMemcpyDeviceToDevice
         : route == Route::to_host ? cudaMemcpyDeviceToHost
                                   : cudaMemcpyHostToDevice;
}

// Each thread has a current GPU, which is the program's to keep.
class Using {
 public:
  explicit Using(int index) : index_(index) {
    CHECKED(cudaGetDevice, &outer_);
    CHECKED(cudaSetDevice, index_);
  }
  Using(const Using&) = delete;
  Using& operator=(const Using&) = delete;
  ~Using() {
    if (outer_ != index_ && cudaSetDevice(outer_) != cudaSuccess) cudaGetLastError();
  }

 private:
  int index_, outer_ = 0;
};

class NvidiaDriver final : public Driver {
 public:
  explicit NvidiaDriver(int index) : index_(index) {
    const Using gpu(index_);
    int major = 0, minor = 0;
    CHECKED(cudaDeviceGetAttribute, &major, cudaDevAttrComputeCapabilityMajor, index);
    CHECKED(cudaDeviceGetAttribute, &minor, cudaDevAttrComputeCapabilityMinor, index);
    architecture_ = 10 * major + minor;
    // Neither waits for the default stream, which cannot be captured.
    CHECKED(cudaStreamCreateWithFlags, &stream_, cudaStreamNonBlocking);
    CHECKED(cudaStreamCreateWithFlags, &copy_stream_, cudaStreamNonBlocking);
  }

  std::byte* allocate(std::int64_t bytes) override {
    const Using gpu(index_);
    void* data = nullptr;
    if (const cudaError_t status = cudaMalloc(&data, static_cast<std::size_t>(bytes));
        status != cudaErrorMemoryAllocation) {
      check(status, "cudaMalloc");
      return static_cast<std::byte*>(data);
    }
    cudaGetLastError();
    return nullptr;
  }

  void release(std::byte* data) noexcept override {
    if (cudaFree(data) != cudaSuccess) cudaGetLastError();  // The process is ending, or the GPU is lost.
  }

  void copy_now(std::byte* to, const std::byte* from, std::int64_t bytes, Route route) override {
    const Using gpu(index_);
    CHECKED(cudaMemcpyAsync, to, from, static_cast<std::size_t>(bytes), kind_of(route), copy_stream_);
    CHECKED(cudaStreamSynchronize, copy_stream_);
  }

  // The host's memory is used again at once, and nothing promises that a copy from it has been staged by then.
  void copy(std::byte* to, const std::byte* from, std::int64_t bytes, Route route) override {
    const Using gpu(index_);
    CHECKED(cudaMemcpyAsync, to, from, static_cast<std::size_t>(bytes), kind_of(route), stream_);
    if (route != Route::within) CHECKED(cudaStreamSynchronize, stream_);
  }

  void clear(std::byte* to, std::int64_t bytes) override {
    const Using gpu(index_);
    CHECKED(cudaMemsetAsync, to, 0, static_cast<std::size_t>(bytes), stream_);
  }

  std::vector<Entry> compile(const std::string& source, const std::vector<std::string>& names) override {
    const Using gpu(index_);
    const std::string image = compiled_for(architecture_, source);
    const auto library = owned(cudaLibraryUnload, [&](auto* made) {
      CHECKED(cudaLibraryLoadData, made, image.data(), nullptr, nullptr, 0, nullptr, nullptr, 0);
    });
    std::vector<Entry> entries;
    for (const std::string& name : names) {
      cudaKernel_t kernel = nullptr;
      CHECKED(cudaLibraryGetKernel, &kernel, library.get(), name.c_str());
      // Loads it now. At its launch, a failure could come after some of the state has been written.
      cudaFuncAttributes attributes{};
      CHECKED(cudaFuncGetAttributes, &attributes, static_cast<const void*>(kernel));
      entries.emplace_back([this, library, kernel](unsigned blocks, unsigned threads, Pointers pointers) {
        const Using own(index_);
        void* parameter = static_cast<void*>(const_cast<std::byte**>(pointers.data()));
        CHECKED(cudaLaunchKernel, static_cast<const void*>(kernel), dim3(blocks), dim3(threads), &parameter, 0,
                stream_);
      });
    }
    return entries;
  }

  Task gemm(const Gemm& g) override {
    const Using gpu(index_);
    return on_gpu(
        {0, [g, handle = cublas()](Pointers p) {
           const auto flag = [](const Gemm::Matrix& matrix) { return matrix.transposed ? CUBLAS_OP_T : CUBLAS_OP_N; };
           const auto call = [&]<class T>(T one, cudaDataType type, cublasComputeType_t compute) {
             const T kept = g.accumulates ? 1 : 0;
             CHECKED(cublasGemmStridedBatchedEx_64, handle, flag(g.a), flag(g.b), g.m, g.n, g.k, &one, p[0], type,
                     g.a.leading, g.a.stride, p[1], type, g.b.leading, g.b.stride, &kept, p[2], type, g.c.leading,
                     g.c.stride, g.batches, compute, CUBLAS_GEMM_DEFAULT);
           };
           g.dtype == f64 ? call(1.0, CUDA_R_64F, CUBLAS_COMPUTE_64F)
                          : call(1.0F, CUDA_R_32F, g.tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F);
         }});
  }

  Task convolution(const Convolution& convolution) override {
    const Using gpu(index_);
    return on_gpu(cudnn_convolution(cudnn(), convolution));
  }

  Task scan(DType dtype, Combine combine, std::int64_t rows, std::int64_t length) override {
    return cub_task("a scan", [=](const CubCall& call, Pointers p) {
      return cub_scan(call, dtype, combine, p[0], p[1], rows, length);
    });
  }
  Task reduce(DType dtype, Combine combine, std::int64_t count) override {
    return cub_task("a reduction", [=](const CubCall& call, Pointers p) {
      return cub_reduce(call, dtype, combine, p[0], p[1], count);
    });
  }
  Task sort_pairs(std::int64_t count, int bits) override {
    return cub_task("a sort", [=](const CubCall& call, Pointers p) {
      return cub_sort_pairs(call, p[0], p[1], p[2], p[3], count, bits);
    });
  }

  std::function<void()> record(FunctionRef<void()> work) override {
    const Using gpu(index_);
    // In the global mode, other threads could not allocate meanwhile.
    CHECKED(cudaStreamBeginCapture, stream_, cudaStreamCaptureModeThreadLocal);
    std::exception_ptr failure;
    try {
      work();
    } catch (...) {
      failure = std::current_exception();
    }
    cudaError_t ending = cudaSuccess;
    const auto graph = owned(cudaGraphDestroy, [&](auto* made) { ending = cudaStreamEndCapture(stream_, made); });
    if (failure) std::rethrow_exception(failure);
    check(ending, "cudaStreamEndCapture");
    return [this, ready = owned(cudaGraphExecDestroy,
                                [&](auto* made) { CHECKED(cudaGraphInstantiate, made, graph.get(), 0); })] {
      const Using own(index_);
      CHECKED(cudaGraphLaunch, ready.get(), stream_);
    };
  }

  double seconds(FunctionRef<void()> work) override {
    const Using gpu(index_);
    const auto event = [] { return owned(cudaEventDestroy, [](auto* made) { CHECKED(cudaEventCreate, made); }); };
    const auto start = event(), stop = event();
    CHECKED(cudaEventRecord, start.get(), stream_);
    work();
    CHECKED(cudaEventRecord, stop.get(), stream_);
    CHECKED(cudaEventSynchronize, stop.get());
    float milliseconds = 0;
    CHECKED(cudaEventElapsedTime, &milliseconds, start.get(), stop.get());
    return milliseconds / 1e3;
  }

 private:
  Task on_gpu(Task task) const {
    return {task.workspace_bytes, [index = index_, run = std::move(task.run)](Pointers pointers) {
              const Using gpu(index);
              run(pointers);
            }};
  }

  // CUB takes a null workspace for a question, so it always gets at least a byte. It would also report, as its own, an
  // error that other code left on this thread.
  Task cub_task(const char* what, const std::function<cudaError_t(const CubCall&, Pointers)>& algorithm) const {
    const Using gpu(index_);
    std::size_t bytes = 0;
    cudaGetLastError();
    check(algorithm({nullptr, bytes, stream_}, std::array<std::byte*, 4>{}), what);
    return on_gpu({static_cast<std::int64_t>(bytes) + 1, [=, stream = stream_](Pointers pointers) {
                     std::size_t available = bytes;
                     cudaGetLastError();
                     check(algorithm({pointers.back(), available, stream}, pointers), what);
                   }});
  }

  cublasHandle_t cublas() {
    if (cublas_) return cublas_.get();
    auto handle = owned(cublasDestroy, [](auto* made) { CHECKED(cublasCreate, made); });
    // Setting the stream resets the workspace, so it comes first.
    CHECKED(cublasSetStream, handle.get(), stream_);
    cublas_workspace_ = owned(cudaFree, [](void** made) { CHECKED(cudaMalloc, made, cublas_workspace_bytes); });
    CHECKED(cublasSetWorkspace, handle.get(), cublas_workspace_.get(), cublas_workspace_bytes);
    return (cublas_ = handle).get();
  }

  cudnnHandle_t cudnn() {
    if (cudnn_) return cudnn_.get();
    auto handle = owned(cudnnDestroy, [](auto* made) { CHECKED(cudnnCreate, made); });
    CHECKED(cudnnSetStream, handle.get(), stream_);
    return (cudnn_ = handle).get();
  }

  int index_, architecture_ = 0;
  cudaStream_t stream_ = nullptr, copy_stream_ = nullptr;  // A driver lives as long as the process.
  std::shared_ptr<void> cublas_workspace_;
  std::shared_ptr<cublasContext> cublas_;
  std::shared_ptr<cudnnContext> cudnn_;
};

}  // namespace
}  // namespace tenon::cuda

int tenon_cuda_version() { return tenon::plugin_version; }

tenon::Gpu* tenon_cuda_open(int index) {
  using tenon::DeviceError;
  int version = 0, count = 0;
  CHECKED(cudaDriverGetVersion, &version);
  if (version == 0) throw DeviceError("there is no NVIDIA driver");
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver)
    throw DeviceError(fmt::format("the NVIDIA driver is for CUDA {}, but the plug-in needs {}", version / 1000,
                                  CUDART_VERSION / 1000));
  if (status != cudaErrorNoDevice) tenon::cuda::check(status, "cudaGetDeviceCount");
  if (index >= count) throw DeviceError(fmt::format("the driver finds {} GPUs", count));
  return new tenon::cuda::NvidiaDriver(index);
}
