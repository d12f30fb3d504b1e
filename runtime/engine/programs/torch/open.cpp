#include "open.h"

#include <dlfcn.h>
#include <link.h>

#include <cstdlib>
#include <filesystem>
#include <mutex>
#include <optional>

#include "../../host/machine.h"
#include "programs.h"

namespace dpaot {
namespace {

constexpr int64_t cpu_block_edges = 1 << 14, gpu_block_edges = 1 << 18;  // as in runtime/blocks.py

// The loader would hand the bridge any libtorch that the process already has.
void refuse_other_torch(const std::filesystem::path& folder) {
    void* loaded = dlopen("libc10.so", RTLD_LAZY | RTLD_NOLOAD);
    link_map* map = nullptr;
    std::error_code ignored;
    if (loaded && dlinfo(loaded, RTLD_DI_LINKMAP, &map) == 0 && !equivalent(folder / "libc10.so", map->l_name, ignored))
        throw Error(DPAOT_UNAVAILABLE, "it needs the torch in ", folder.string(), ", but this process has loaded another (",
                    map->l_name, "); run without the package that brings that one");
}

// Loaded once and never unloaded, as libtorch requires.
const TorchBridge& load_bridge(const char* python) {
    static std::mutex mutex;
    static const TorchBridge* bridge = nullptr;
    const std::lock_guard<std::mutex> lock(mutex);
    if (bridge) return *bridge;
    const std::string paths = last_line_of({python_program(python), "-P", "-m", "dpaot.runtime.backends.torch_bridge"});
    const std::string path = paths.substr(0, paths.find('\t'));
    refuse_other_torch(paths.substr(paths.find('\t') + 1));
    // Global, because compiled packages look up libtorch's symbols in the process.
    void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL);
    void* entry = library ? dlsym(library, "dpaot_torch_bridge") : nullptr;
    if (!entry) throw Error(DPAOT_UNAVAILABLE, "cannot load the bridge to libtorch: ", dlerror());
    bridge = reinterpret_cast<const TorchBridge* (*)()>(entry)();
    return *bridge;
}

std::string first_line(const std::string& message) {
    const size_t start = std::min(message.find_first_not_of('\n'), message.size());
    return message.substr(start, message.find('\n', start) - start);
}

std::string release_of(const std::string& version) {
    return version.substr(0, version.find('.', version.find('.') + 1));
}

void check_processor(const Json& needs) {
    if (needs["machine"].string() != machine_name())
        throw Error(DPAOT_UNAVAILABLE, "it was compiled for ", needs["machine"].string(), ", not ", machine_name());
    const std::set<std::string> flags = cpu_flags();
    for (const Json& flag : needs["cpu_flags"].items())
        if (!flags.count(flag.string())) throw Error(DPAOT_UNAVAILABLE, "this processor lacks ", flag.string());
}

void check_gpu(const Json& entry, size_t index) {
    const std::vector<int>& found = gpu_capabilities();
    if (const std::string reason = why_gpu_is_absent(index); !reason.empty()) throw Error(DPAOT_UNAVAILABLE, reason);
    if (entry["device"].string() != "cuda") return;
    if (const int64_t built = entry["requires"]["capability"].integer(0, 1 << 20); built != found[index])
        throw Error(DPAOT_UNAVAILABLE, "it was compiled for sm_", built, ", and the GPU is sm_", found[index]);
}

}  // namespace

std::unique_ptr<Program> open_in_torch(const ModelInfo& info, Archive& archive, const Json& entry, const std::string& device,
                                       const char* python, int threads) {
    const Json &needs = entry["requires"], &members = entry["members"];
    const bool compiled = entry["kind"].string() != "torchscript", on_gpu = device.rfind("cuda:", 0) == 0;
    if (on_gpu) check_gpu(entry, std::stoul(device.substr(5)));
    if (compiled) check_processor(needs);
    const TorchBridge& bridge = load_bridge(python);
    if (compiled && release_of(needs["torch"].string()) != release_of(bridge.torch_version))
        throw Error(DPAOT_UNAVAILABLE, "it was compiled with torch ", needs["torch"].string(), ", and torch ",
                    bridge.torch_version, " is installed");
    if (const char* message = on_gpu ? bridge.try_device(device.c_str()) : nullptr)
        throw Error(DPAOT_UNAVAILABLE, "torch ", bridge.torch_version, " cannot compute on ", device, " (", first_line(message),
                    "); see dp doctor");

    const std::string script = archive.read(members[compiled ? "prepare" : info.halo_width ? "module_with_halo" : "module"].string());
    std::optional<TemporaryFile> package;
    if (compiled) package.emplace(archive.read(members["package"].string()), ".pt2");
    const bool at_once = info.halo_width || entry["kind"].string() == "fused";
    const Sources sources{compiled ? package->path.c_str() : nullptr, script.data(), int64_t(script.size()), device.c_str(), threads,
                          at_once ? 0 : on_gpu ? gpu_block_edges : cpu_block_edges * std::min(threads, 4), info.center_share, free_memory};
    const std::string& target = entry["target"].string();
    void* handle = nullptr;
    if (const char* message = bridge.open(&sources, &handle))
        throw Error(DPAOT_UNAVAILABLE, "libtorch could not load it: ", first_line(message));
    // The device "cpu:0" is treated as a GPU is, so that those paths can be tested anywhere.
    if (device == "cpu") return std::make_unique<HostDriver>(info, bridge, handle, target);
    return std::make_unique<ResidentDriver>(info, bridge, handle, target);
}

}  // namespace dpaot
