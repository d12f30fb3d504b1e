// Stands in for the driver, the CUDA runtime and cuBLAS, under LD_PRELOAD. Functions that are not here just succeed.
//
// The card's memory is the host's, and starts as zeros. A kernel does nothing: its launch is checked and logged.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

#include "card.h"

namespace {

constexpr int default_shared = 48 * 1024, most_threads = 1024, multiprocessors = 100;
constexpr size_t memory = size_t(8) << 30;

int setting(const char* name, int otherwise) {
    const char* value = std::getenv(name);
    return value ? std::atoi(value) : otherwise;
}

int n_cards() { return setting("MOCK_CARDS", 1); }
int capability() { return setting("MOCK_CAPABILITY", 90); }

int most_shared() {
    const std::map<int, int> kilobytes = {{75, 64}, {80, 163}, {90, 227}, {100, 227}};
    return 1024 * (kilobytes.count(capability()) ? kilobytes.at(capability()) : 99);
}

thread_local int current_card = 0;

// The runtime and the driver number them alike.
int attribute(int which) {
    switch (which) {
        case cudaDevAttrComputeCapabilityMajor:
            return capability() / 10;
        case cudaDevAttrComputeCapabilityMinor:
            return capability() % 10;
        case cudaDevAttrMaxSharedMemoryPerBlock:
            return default_shared;
        case cudaDevAttrMaxSharedMemoryPerBlockOptin:
        case cudaDevAttrMaxSharedMemoryPerMultiprocessor:
            return most_shared();
        case cudaDevAttrMaxThreadsPerBlock:
        case cudaDevAttrMaxBlockDimX:
        case cudaDevAttrMaxBlockDimY:
            return most_threads;
        case cudaDevAttrMaxBlockDimZ:
            return 64;
        case cudaDevAttrMaxGridDimX:
            return INT32_MAX;
        case cudaDevAttrMaxGridDimY:
        case cudaDevAttrMaxGridDimZ:
            return 65535;
        case cudaDevAttrWarpSize:
        case cudaDevAttrMaxBlocksPerMultiprocessor:
            return 32;
        case cudaDevAttrMaxRegistersPerBlock:
        case cudaDevAttrMaxRegistersPerMultiprocessor:
            return 65536;
        case cudaDevAttrMultiProcessorCount:
            return multiprocessors;
        case cudaDevAttrMaxThreadsPerMultiProcessor:
            return 2048;
        case cudaDevAttrClockRate:
        case cudaDevAttrMemoryClockRate:
        case cudaDevAttrL2CacheSize:
            return 1 << 20;
        case cudaDevAttrGlobalMemoryBusWidth:
            return 4096;
        default:
            return 0;
    }
}

class Memory {
public:
    void* take(size_t size) {
        char* start = static_cast<char*>(std::aligned_alloc(512, size / 512 * 512 + 512));
        std::memset(start, 0, size);
        const std::lock_guard lock(mutex_);
        sizes_[start] = size;
        return start;
    }

    void release(void* start) {
        const std::lock_guard lock(mutex_);
        if (sizes_.erase(static_cast<char*>(start))) std::free(start);
    }

    bool holds(const void* pointer) {
        const char* at = static_cast<const char*>(pointer);
        const std::lock_guard lock(mutex_);
        auto block = sizes_.upper_bound(at);
        return block != sizes_.begin() && (--block, at <= block->first + block->second);
    }

private:
    std::mutex mutex_;
    std::map<const char*, size_t> sizes_;
};

Memory& card_memory() {
    static Memory* const kept = new Memory;  // tensors may outlive static objects
    return *kept;
}

// Not sooner, as every compiler and shell has this library too, and that one brings libtorch.
void load_values() {
    static const bool is_loaded = dlopen(std::getenv("MOCK_CARD_VALUES"), RTLD_NOW);
    if (is_loaded) return;
    std::fprintf(stderr, "mock card: %s\n", dlerror());
    std::abort();
}

struct Kernel {
    int card = current_card;
    int shared = default_shared;
};

template <class Handle>
Handle some_handle() {
    return static_cast<Handle>(std::aligned_alloc(64, 64));
}

cudaError_t logged(const char* event) {
    mock_card_log(event, 1);
    return cudaSuccess;
}

}  // namespace

extern "C" {

void mock_card_log(const char* event, double amount) {
    static const char* const path = std::getenv("MOCK_CARD_LOG");
    static const int file = path ? open(path, O_WRONLY | O_APPEND | O_CREAT, 0644) : -1;
    if (file >= 0) dprintf(file, "%s %.9f\n", event, amount);
}

// The driver.

CUresult cuDriverGetVersion(int* version) { return CUresult(cudaDriverGetVersion(version)); }
CUresult cuDeviceGetCount(int* count) { return CUresult(cudaGetDeviceCount(count)); }

CUresult cuDeviceGet(CUdevice* device, int index) {
    *device = index;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice) {
    *value = attribute(which);
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
    static const CUcontext only = some_handle<CUcontext>();
    *context = only;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice, unsigned* flags, int* is_active) {
    *flags = 0;
    *is_active = 1;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult, const char** text) {
    *text = cudaGetErrorString(cudaErrorInvalidValue);
    return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
    *module = some_handle<CUmodule>();
    return image ? CUDA_SUCCESS : CUDA_ERROR_INVALID_IMAGE;
}

CUresult cuModuleLoad(CUmodule* module, const char* path) {
    return access(path, R_OK) ? CUDA_ERROR_FILE_NOT_FOUND : cuModuleLoadData(module, path);
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule, const char*) {
    *function = reinterpret_cast<CUfunction>(new Kernel);
    return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute which, CUfunction) {
    *value = 0;
    if (which == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK) *value = most_threads;
    if (which == CU_FUNC_ATTRIBUTE_NUM_REGS) *value = 32;
    return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute which, int value) {
    if (which != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return CUDA_SUCCESS;
    reinterpret_cast<Kernel*>(function)->shared = value;
    return value > most_shared() ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void* found, CUpointer_attribute, CUdeviceptr pointer) {
    *static_cast<CUdeviceptr*>(found) = pointer;
    return card_memory().holds(reinterpret_cast<void*>(pointer)) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned, unsigned,
                        unsigned shared, CUstream, void**, void**) {
    const Kernel& kernel = *reinterpret_cast<Kernel*>(function);
    const bool has_grid = x && y && z && x <= INT32_MAX && y <= 65535 && z <= 65535;
    const bool fits = threads <= most_threads && int(shared) <= kernel.shared;
    if (!has_grid || !fits || kernel.card != current_card) return CUDA_ERROR_INVALID_VALUE;
    mock_card_log("triton", 1);
    return CUresult(logged("launch"));
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* how, CUfunction function, void** arguments, void** extra) {
    return cuLaunchKernel(function, how->gridDimX, how->gridDimY, how->gridDimZ, how->blockDimX, how->blockDimY,
                          how->blockDimZ, how->sharedMemBytes, how->hStream, arguments, extra);
}

// The runtime: cards.

cudaError_t cudaRuntimeGetVersion(int* version) { return cudaDriverGetVersion(version); }
const char* cudaGetErrorString(cudaError_t) { return "the mock card refused it"; }
const char* cudaGetErrorName(cudaError_t error) { return cudaGetErrorString(error); }

cudaError_t cudaDriverGetVersion(int* version) {
    *version = CUDA_VERSION;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
    *count = n_cards();
    return cudaSuccess;
}

cudaError_t cudaGetDevice(int* card) {
    *card = current_card;
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int card) {
    if (card < 0 || card >= n_cards()) return cudaErrorInvalidDevice;
    current_card = card;
    return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int) {
    *value = attribute(which);
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* card, int) {
    *card = {};
    std::strcpy(card->name, "mock card");
    card->major = attribute(cudaDevAttrComputeCapabilityMajor);
    card->minor = attribute(cudaDevAttrComputeCapabilityMinor);
    card->totalGlobalMem = memory;
    card->multiProcessorCount = multiprocessors;
    card->warpSize = attribute(cudaDevAttrWarpSize);
    card->maxThreadsPerBlock = most_threads;
    card->maxThreadsPerMultiProcessor = attribute(cudaDevAttrMaxThreadsPerMultiProcessor);
    card->maxBlocksPerMultiProcessor = attribute(cudaDevAttrMaxBlocksPerMultiprocessor);
    card->sharedMemPerBlock = default_shared;
    card->sharedMemPerBlockOptin = card->sharedMemPerMultiprocessor = size_t(most_shared());
    card->regsPerBlock = card->regsPerMultiprocessor = attribute(cudaDevAttrMaxRegistersPerBlock);
    card->l2CacheSize = attribute(cudaDevAttrL2CacheSize);
    card->memoryBusWidth = attribute(cudaDevAttrGlobalMemoryBusWidth);
    for (int axis = 0; axis < 3; ++axis) {
        card->maxGridSize[axis] = attribute(cudaDevAttrMaxGridDimX + axis);
        card->maxThreadsDim[axis] = attribute(cudaDevAttrMaxBlockDimX + axis);
    }
    return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, unsigned long long,
                                             cudaDriverEntryPointQueryResult* status) {
    *function = dlsym(RTLD_DEFAULT, name);
    if (status) *status = cudaDriverEntryPointSuccess;
    return cudaSuccess;
}

// Memory.

cudaError_t cudaMalloc(void** start, size_t size) {
    const Emulating emulating;
    load_values();
    *start = card_memory().take(size);
    return cudaSuccess;
}

cudaError_t cudaFree(void* start) {
    const Emulating emulating;
    card_memory().release(start);
    return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** start, size_t size, unsigned) {
    *start = std::calloc(size + 1, 1);
    return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
    *free = *total = memory;
    return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* found, const void* pointer) {
    *found = {};
    found->type = card_memory().holds(pointer) ? cudaMemoryTypeDevice : cudaMemoryTypeUnregistered;
    found->device = current_card;
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, cudaMemcpyKind kind, cudaStream_t) {
    std::memmove(to, from, size);
    if (kind == cudaMemcpyHostToDevice) mock_card_log("to_card", double(size));
    if (kind == cudaMemcpyDeviceToHost) mock_card_log("to_host", double(size));
    return cudaSuccess;
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t size, cudaMemcpyKind kind) {
    cudaMemcpyAsync(to, from, size, kind, nullptr);
    return logged("wait");
}

cudaError_t cudaMemset(void* start, int value, size_t size) {
    std::memset(start, value, size);
    return logged("launch");
}

cudaError_t cudaMemsetAsync(void* start, int value, size_t size, cudaStream_t) {
    return cudaMemset(start, value, size);
}

// Streams and events.

cudaError_t cudaStreamSynchronize(cudaStream_t) { return logged("wait"); }
cudaError_t cudaDeviceSynchronize() { return logged("wait"); }
cudaError_t cudaEventSynchronize(cudaEvent_t) { return logged("wait"); }
cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, 0); }

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
    *event = some_handle<cudaEvent_t>();
    return cudaSuccess;
}

// So long that Inductor's tuning does not repeat a launch.
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t, cudaEvent_t) {
    *milliseconds = 100;
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int) {
    *stream = some_handle<cudaStream_t>();
    return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
    *least = 0;
    *greatest = -1;
    return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status) {
    *status = cudaStreamCaptureStatusNone;
    return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status, unsigned long long*,
                                     cudaGraph_t*, const cudaGraphNode_t**, const cudaGraphEdgeData**, size_t*) {
    return cudaStreamIsCapturing(stream, status);
}

// The kernels of ATen and of cuBLAS.

int mock_card_launch() { return logged("launch"); }
cudaError_t cudaLaunchKernel(const void*, dim3, dim3, void**, size_t, cudaStream_t) { return logged("launch"); }
cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t*, const void*, void**) { return logged("launch"); }
int __cudaLaunchKernel() { return logged("launch"); }
void* __cudaRegisterFatBinary() { return some_handle<void*>(); }

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* found, const void*) {
    *found = {};
    found->maxThreadsPerBlock = most_threads;
    found->ptxVersion = found->binaryVersion = capability();
    found->numRegs = 32;
    found->maxDynamicSharedSizeBytes = default_shared;
    return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* count, const void*, int, size_t, unsigned) {
    *count = 2;
    return cudaSuccess;
}

}  // extern "C"
