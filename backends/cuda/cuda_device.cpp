#include "backends/cuda/cuda_device.h"

#include <stdexcept>

#ifdef REPRISE_CUDA
#include <cuda_runtime_api.h>

#include <algorithm>
#include <string>
#include <utility>

#include "backends/cuda/tensor_cores.h"
#include "backends/device_lost.h"
#include "platform/resources.h"
#include "platform/text.h"

namespace reprise {
namespace cuda {
namespace {

using namespace gpu;

// After these, every later call of the process fails too.
bool ends_the_context(cudaError_t error) {
    constexpr cudaError_t kLasting[] = {
        cudaErrorIllegalAddress,      cudaErrorLaunchTimeout,       cudaErrorAssert,
        cudaErrorHardwareStackError,  cudaErrorIllegalInstruction,  cudaErrorMisalignedAddress,
        cudaErrorInvalidAddressSpace, cudaErrorInvalidPc,           cudaErrorLaunchFailure,
        cudaErrorECCUncorrectable,    cudaErrorNvlinkUncorrectable, cudaErrorUnknown};
    return std::ranges::count(kLasting, error) > 0;
}

void check(cudaError_t error, std::string_view doing) {
    if (error == cudaSuccess) return;
    cudaGetLastError();  // clears it, if the device can go on
    const std::string message = "CUDA failed to " + std::string(doing) + ": " + cudaGetErrorString(error);
    if (ends_the_context(error)) throw DeviceLost(message);
    throw std::runtime_error(message);
}

// Handles are pointers to opaque types.
template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cudaError_t (*)(Handle)>;

// The current device belongs to the calling thread.
void use(int index) {
    check(cudaSetDevice(index), "use the device");
}

DeviceInfo describe(int index) {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, index), "describe a device");
    int driver = 0;
    check(cudaDriverGetVersion(&driver), "describe the driver");
    int watchdog = 0;
    check(cudaDeviceGetAttribute(&watchdog, cudaDevAttrKernelExecTimeout, index), "describe a device");
    DeviceInfo info{.api = "cuda",
                    .index = index,
                    .name = properties.name,
                    .driver = std::to_string(driver),
                    .type = properties.integrated != 0 ? DeviceType::kIntegrated : DeviceType::kDiscrete,
                    .max_allocation = properties.totalGlobalMem,
                    .multiprocessors = properties.multiProcessorCount,
                    .has_matrix_units = properties.major >= 8,
                    .watchdog_seconds = watchdog != 0 ? kWatchdogSeconds : 0};
    if (10 * properties.major + properties.minor < 75) {
        info.unusable = "compute capability 7.5";
        return info;
    }
    // A device that is full, or taken by another process, must not hide the others.
    cudaFuncAttributes attributes{};
    try {
        use(index);
        check(cudaFuncGetAttributes(&attributes, kernel_table()[0]->function), "load a kernel");
        check(cudaMemGetInfo(&info.free_memory, &info.total_memory), "measure memory");
        // CUDA counts the page cache as used, and a model that was just downloaded fills that.
        if (info.type == DeviceType::kIntegrated) info.free_memory = std::min(available_memory(), info.total_memory);
    } catch (const std::runtime_error& error) {
        info.unusable = std::string("a working context (") + error.what() + ")";
    }
    return info;
}

struct CudaMemory final : Memory {
    Owned<void*> pointer{nullptr, cudaFree};
};

struct Graph final : Recording {
    Owned<cudaGraphExec_t> executable{nullptr, cudaGraphExecDestroy};
};

void* pointer_to(Region region) {
    return static_cast<std::byte*>(static_cast<const CudaMemory*>(region.memory)->pointer.get()) + region.offset;
}

#if CUDART_VERSION >= 13000
constexpr auto add_edges = cudaGraphAddDependencies;
#else
constexpr auto add_edges = cudaGraphAddDependencies_v2;
#endif

cudaGraphNode_t add_node(cudaGraph_t graph, const Kernel& kernel, Launch launch,
                         const std::vector<cudaGraphNode_t>& after) {
    void* argument = launch.params.data();  // the node keeps a copy
    cudaKernelNodeParams params{};
    params.func = const_cast<void*>(kernel.function);
    params.gridDim = dim3(launch.groups.x, launch.groups.y, launch.groups.z);
    params.blockDim = dim3(kernel.threads);
    params.sharedMemBytes = kernel.dynamic_shared_bytes;
    params.kernelParams = &argument;
    cudaGraphNode_t node = nullptr;
    const std::string doing = "record " + std::string(kernel.name);
    check(
        cudaFuncSetAttribute(kernel.function, cudaFuncAttributeMaxDynamicSharedMemorySize, kernel.dynamic_shared_bytes),
        doing);

    // Only a kernel that was compiled for 9.0 or later waits for earlier launches by itself.
    constexpr int kFirstDriverWithEdges = 12030;
    cudaFuncAttributes attributes{};
    check(cudaFuncGetAttributes(&attributes, kernel.function), doing);
    int driver = 0;
    check(cudaDriverGetVersion(&driver), doing);
    if (attributes.ptxVersion < 90 || driver < kFirstDriverWithEdges) {
        check(cudaGraphAddKernelNode(&node, graph, after.data(), after.size(), &params), doing);
        return node;
    }
    check(cudaGraphAddKernelNode(&node, graph, nullptr, 0, &params), doing);
    cudaGraphEdgeData edge{};
    edge.from_port = cudaGraphKernelNodePortProgrammatic;
    edge.type = cudaGraphDependencyTypeProgrammatic;
    for (cudaGraphNode_t earlier : after) check(add_edges(graph, &earlier, &node, &edge, 1), doing);
    return node;
}

TensorCores tensor_cores_of(int index) {
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, index), "describe a device");
    const bool built = std::ranges::count(kernel_table(), std::string_view("warpgroup_matmul_64"), &Kernel::name) > 0;
    return TensorCores(properties.multiProcessorCount, built && properties.major == 9);
}

class CudaDevice final : public Device {
public:
    CudaDevice(int index, std::optional<size_t> memory, std::span<const Kernel* const> more_kernels)
        : info_(describe(index)), tensor_cores_(tensor_cores_of(index)), more_kernels_(more_kernels) {
        if (!info_.unusable.empty()) throw std::runtime_error(info_.name + " lacks " + info_.unusable);
        if (memory) info_.free_memory = *memory;
        cudaStream_t stream = nullptr;
        check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "make a stream");
        stream_.reset(stream);
        for (Owned<cudaEvent_t>& owner : events_) {
            cudaEvent_t event = nullptr;
            check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "make an event");
            owner.reset(event);
        }
    }

    [[nodiscard]] const DeviceInfo& info() const override { return info_; }
    [[nodiscard]] const MatrixUnits* matrix_units() const override {
        return info_.has_matrix_units ? &tensor_cores_ : nullptr;
    }

    std::unique_ptr<Memory> allocate(size_t bytes, Place place) override {
        use(info_.index);
        auto memory = std::make_unique<CudaMemory>();
        const std::string doing = "allocate " + size_text(bytes);
        const size_t size = std::max<size_t>(bytes, 256);
        void* pointer = nullptr;
        if (place == Place::kDevice) {
            check(cudaMalloc(&pointer, size), doing);
            memory->pointer.reset(pointer);
        } else {
            check(cudaHostAlloc(&pointer, size, cudaHostAllocMapped), doing);
            memory->pointer = {pointer, cudaFreeHost};
            memory->host = static_cast<std::byte*>(pointer);
            check(cudaHostGetDevicePointer(&pointer, memory->host, 0), "map host memory");
        }
        memory->bytes = bytes;
        memory->address = reinterpret_cast<Address>(pointer);
        return memory;
    }

    // On the calling thread's own stream, which does not wait for steps, nor they for it.
    void copy(Region from, Region to, size_t bytes) override {
        use(info_.index);
        check(cudaMemcpyAsync(pointer_to(to), pointer_to(from), bytes, cudaMemcpyDefault, cudaStreamPerThread), "copy");
        check(cudaStreamSynchronize(cudaStreamPerThread), "copy");
    }

    std::unique_ptr<Recording> record(std::span<const Launch> launches) override {
        use(info_.index);
        cudaGraph_t graph = nullptr;
        check(cudaGraphCreate(&graph, 0), "make a graph");
        const Owned<cudaGraph_t> owner(graph, cudaGraphDestroy);
        std::vector<cudaGraphNode_t> before;
        std::vector<cudaGraphNode_t> together;
        for (const Launch& launch : launches) {
            if (launch.groups.x == 0 || launch.groups.y == 0 || launch.groups.z == 0) {
                throw std::logic_error("a launch of " + std::string(launch.kernel) + " has no workgroups");
            }
            if (!launch.overlaps) before = std::exchange(together, {});
            together.push_back(add_node(graph, find_kernel(launch.kernel), launch, before));
        }
        auto recording = std::make_unique<Graph>();
        cudaGraphExec_t executable = nullptr;
        check(cudaGraphInstantiateWithFlags(&executable, graph, 0), "prepare a graph");
        recording->executable.reset(executable);
        return recording;
    }

    void replay(std::span<const Recording* const> recordings) override {
        use(info_.index);
        for (const Recording* recording : recordings) {
            check(cudaGraphLaunch(static_cast<const Graph*>(recording)->executable.get(), stream_.get()),
                  "start a step");
        }
        check(cudaEventRecord(events_[started_ % 2].get(), stream_.get()), "start a step");
        ++started_;
    }

    void wait() override { check(cudaEventSynchronize(events_[finished_++ % 2].get()), "run a step"); }

private:
    [[nodiscard]] const Kernel& find_kernel(std::string_view name) const {
        for (const std::span kernels : {kernel_table(), more_kernels_}) {
            const auto found = std::ranges::find(kernels, name, &Kernel::name);
            if (found != kernels.end()) return **found;
        }
        throw std::logic_error("there is no CUDA kernel " + std::string(name));
    }

    DeviceInfo info_;
    TensorCores tensor_cores_;
    std::span<const Kernel* const> more_kernels_;
    Owned<cudaStream_t> stream_{nullptr, cudaStreamDestroy};
    std::array<Owned<cudaEvent_t>, 2> events_{{{nullptr, cudaEventDestroy}, {nullptr, cudaEventDestroy}}};
    uint64_t started_ = 0;
    uint64_t finished_ = 0;
};

}  // namespace
}  // namespace cuda

std::vector<gpu::DeviceInfo> list_cuda_devices() {
    int count = 0;
    cuda::check(cudaGetDeviceCount(&count), "find a driver and a GPU");
    std::vector<gpu::DeviceInfo> devices(count);
    for (int index = 0; index < count; ++index) {
        devices[index] = cuda::describe(index);
        // Measuring takes a context, which would go on holding memory on a device that is not chosen.
        if (count > 1) cudaDeviceReset();
    }
    return devices;
}

std::unique_ptr<gpu::Device> open_cuda_device(int index, std::optional<size_t> memory,
                                              std::span<const cuda::Kernel* const> more_kernels) {
    return std::make_unique<cuda::CudaDevice>(index, memory, more_kernels);
}

}  // namespace reprise

#else

namespace reprise {

std::vector<gpu::DeviceInfo> list_cuda_devices() {
    throw std::runtime_error("CUDA is not in this build");
}

std::unique_ptr<gpu::Device> open_cuda_device(int /*index*/, std::optional<size_t> /*memory*/,
                                              std::span<const cuda::Kernel* const> /*more_kernels*/) {
    throw std::runtime_error("CUDA is not in this build");
}

}  // namespace reprise

#endif
