#include "open.h"

#include <dlfcn.h>
#include <link.h>

#include <filesystem>
#include <mutex>
#include <optional>

#include "../../driver/edge_driver.h"
#include "../../driver/selection.h"
#include "../../host/memory.h"
#include "../../host/process.h"
#include "../../io/temporary_file.h"
#include "on_device.h"

namespace dpaot {
namespace {

// The loader would hand the bridge any libtorch that the process already has.
void refuse_other_torch(const std::filesystem::path& folder) {
    void* loaded = dlopen("libc10.so", RTLD_LAZY | RTLD_NOLOAD);
    link_map* map = nullptr;
    std::error_code ignored;
    if (loaded && dlinfo(loaded, RTLD_DI_LINKMAP, &map) == 0 && !equivalent(folder / "libc10.so", map->l_name, ignored))
        throw Error(DPAOT_UNAVAILABLE, "it needs the torch in ", folder.string(),
                    ", but this process has loaded another (", map->l_name,
                    "); run without the package that brings that one");
}

struct LoadedBridge {
    const TorchBridge* functions = nullptr;
    std::string device_steps;
};

// Loaded once and never unloaded, as libtorch requires.
const LoadedBridge& load_bridge(const char* python) {
    static std::mutex mutex;
    static LoadedBridge bridge;
    const std::lock_guard<std::mutex> lock(mutex);
    if (bridge.functions) return bridge;

    std::string path, torch_folder;
    try {
        const Json reply =
            Json::parse(last_line_of({python_program(python), "-P", "-m", "dpaot.runtime.backends.torch_bridge"}));
        path = reply["library"].string();
        torch_folder = reply["torch"].string();
        bridge.device_steps = reply["device_steps"].string();
    } catch (const Malformed&) {
        throw Error(DPAOT_UNAVAILABLE, python_program(python),
                    " did not tell where libtorch is; set DPAOT_PYTHON to a Python that has this dpaot");
    }
    refuse_other_torch(torch_folder);
    // Global, because compiled packages look up libtorch's symbols in the process.
    void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL);
    void* entry = library ? dlsym(library, "dpaot_torch_bridge") : nullptr;
    if (!entry) throw Error(DPAOT_UNAVAILABLE, "cannot load the bridge to libtorch: ", dlerror());
    bridge.functions = reinterpret_cast<const TorchBridge* (*)()>(entry)();
    return bridge;
}

std::string first_line(const std::string& message) {
    const size_t start = std::min(message.find_first_not_of('\n'), message.size());
    return message.substr(start, message.find('\n', start) - start);
}

}  // namespace

std::unique_ptr<Evaluator> open_in_torch(const ModelInfo& info, Archive& archive, const ProgramEntry& entry,
                                         const std::string& device, const char* python, int threads) {
    const LoadedBridge& loaded = load_bridge(python);
    const TorchBridge& bridge = *loaded.functions;
    if (const std::string reason = obstacle(entry, device, bridge.torch_version); !reason.empty())
        throw Error(DPAOT_UNAVAILABLE, reason);
    if (const char* message = is_gpu(device) ? bridge.try_device(device.c_str()) : nullptr)
        throw Error(DPAOT_UNAVAILABLE, "torch ", bridge.torch_version, " cannot compute on ", device, " (",
                    first_line(message), "); see dp doctor");

    const bool is_compiled = entry.kind != "torchscript";
    const char* beside_package = entry.members.count("companion") ? "companion" : "prepare";
    const char* whole = info.halo_width ? "module_with_halo" : "module";
    const std::string script = archive.read(entry.member(is_compiled ? beside_package : whole));
    std::optional<TemporaryFile> package;
    if (is_compiled) package.emplace(archive.read(entry.member("package")), ".pt2");
    std::string returned;
    for (const std::string& name : info.returned())
        returned += name + '\n';
    // The device "cpu:0" is treated as a GPU is, so that those paths can be tested anywhere.
    const bool on_host = device == "cpu";

    Sources sources;
    sources.package_path = is_compiled ? package->path.c_str() : nullptr;
    sources.script = script.data();
    sources.script_size = int64_t(script.size());
    sources.returned = returned.c_str();
    sources.device = device.c_str();
    sources.device_steps = on_host ? nullptr : loaded.device_steps.c_str();
    sources.threads = threads;
    sources.free_memory = free_memory;
    void* handle = nullptr;
    if (const char* message = bridge.open(&sources, &handle))
        throw Error(DPAOT_UNAVAILABLE, "libtorch could not load it: ", first_line(message));

    auto program = std::make_unique<TorchProgram>(bridge, handle, entry.target);
    const int64_t block_edges = entry.kind == "fused" ? 0 : edges_at_once(is_gpu(device), threads);
    if (on_host) return std::make_unique<EdgeDriver>(info, std::move(program), block_edges);
    return std::make_unique<DeviceEvaluator>(info, std::move(program), block_edges);
}

}  // namespace dpaot
