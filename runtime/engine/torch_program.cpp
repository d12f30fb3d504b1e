#include "torch_program.h"

#include <dlfcn.h>
#include <link.h>

#include <cstdlib>
#include <filesystem>
#include <mutex>

#include "host.h"
#include "torch_bridge.h"

namespace dpaot {
namespace {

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
    if (!python) python = std::getenv("DPAOT_PYTHON");
    const std::string paths = last_line_of({python && *python ? python : "python3", "-P", "-m", "dpaot.runtime.torch_bridge"});
    const std::string path = paths.substr(0, paths.find('\t'));
    refuse_other_torch(paths.substr(paths.find('\t') + 1));
    // Global, because compiled packages look up libtorch's symbols in the process.
    void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL);
    void* entry = library ? dlsym(library, "dpaot_torch_bridge") : nullptr;
    if (!entry) throw Error(DPAOT_UNAVAILABLE, "cannot load the bridge to libtorch: ", dlerror());
    bridge = reinterpret_cast<const TorchBridge* (*)()>(entry)();
    return *bridge;
}

std::string release_of(const std::string& version) {
    return version.substr(0, version.find('.', version.find('.') + 1));
}

class TorchProgram : public Program {
public:
    TorchProgram(const ModelInfo& info, const TorchBridge& bridge, void* handle, std::string target)
        : info_(info), bridge_(bridge), handle_(handle), target_(std::move(target)) {}
    ~TorchProgram() override { bridge_.close(handle_); }

    std::string target() const override { return target_; }

    void prepare(const System& system) override { n_centers_ = collect(system); }

    void compute(const System& system, dpaot_results& results, Warnings& warnings) override {
        const size_t n_centers = n_centers_;
        system_ = &system;
        const EdgeArrays input{int64_t(atoms_.size()), int64_t(n_centers), int64_t(center_.size()),
                               info_.n_parameters(), types_.data(), center_.data(), neighbor_.data(), vec_.data(),
                               parameters_.data(), system.list.exchange ? exchange : nullptr, this};
        EdgeResults output;
        if (const char* message = bridge_.run(handle_, &input, &output))
            throw Error(DPAOT_FAILED, "the aoti program failed: ", message);
        if (*output.warning) warnings.once("cap", output.warning);

        if (const size_t width = size_t(info_.tensor_size)) {
            for (size_t k = 0; k < n_centers; ++k)
                std::copy_n(output.rows + k * width, width, results.atom_tensor + size_t(atoms_[k]) * width);
            return;
        }
        for (size_t k = 0; k < n_centers; ++k) {
            results.energy += output.rows[k];
            if (results.atom_energy) results.atom_energy[atoms_[k]] = output.rows[k];
        }
        for (int64_t e = 0; e < output.n_edges; ++e) {
            const size_t i = size_t(atoms_[size_t(output.center[e])]);
            const size_t j = size_t(atoms_[size_t(output.neighbor[e])]);
            const double *g = output.gradient + 3 * e, *v = output.vec + 3 * e;
            for (size_t a = 0; a < 3; ++a) {
                results.forces[3 * i + a] += g[a];
                results.forces[3 * j + a] -= g[a];
            }
            if (results.virial) add_virial(results.virial, g, v);
            if (!results.atom_virial) continue;
            add_virial(results.atom_virial + 9 * i, g, v, info_.center_share);
            add_virial(results.atom_virial + 9 * j, g, v, 1 - info_.center_share);
        }
    }

private:
    // Translates between the program's numbering of atoms and the driver's, around the driver's communication.
    static void exchange(void* context, bool outwards, const double* from, double* to, int64_t columns) {
        TorchProgram& self = *static_cast<TorchProgram*>(context);
        const dpaot_exchange& driver = *self.system_->list.exchange;
        const size_t width = size_t(columns), n_atoms = self.atoms_.size();
        self.rows_.assign(size_t(self.system_->atoms.count) * width, 0.0);
        const auto row = [&](size_t k) { return self.rows_.data() + size_t(self.atoms_[k]) * width; };
        for (size_t k = 0; k < (outwards ? self.n_centers_ : n_atoms); ++k) std::copy_n(from + k * width, width, row(k));
        (outwards ? driver.forward : driver.reverse)(driver.context, self.rows_.data(), int32_t(columns));
        for (size_t k = 0; k < (outwards ? n_atoms : self.n_centers_); ++k) std::copy_n(row(k), width, to + k * width);
    }

    // Numbers the atoms in use, centres first, lists their edges, and returns the number of centres.
    size_t collect(const System& system) {
        number_.assign(size_t(system.atoms.count), -1);
        atoms_.clear();
        for (auto* array : {&types_, &center_, &neighbor_}) array->clear();
        for (auto* array : {&vec_, &parameters_}) array->clear();
        const auto number_of = [&](int32_t atom) {
            if (number_[size_t(atom)] < 0) {
                number_[size_t(atom)] = int32_t(atoms_.size());
                atoms_.push_back(atom);
                types_.push_back(system.atoms.types[atom]);
            }
            return number_[size_t(atom)];
        };
        for (int32_t k = 0; k < system.list.n_centers; ++k)
            if (system.atoms.types[system.list.centers[k]] >= 0) number_of(system.list.centers[k]);

        const size_t n_centers = atoms_.size();
        const double* positions = system.atoms.positions;
        for (size_t k = 0; k < n_centers; ++k) {
            const int32_t i = atoms_[k];
            for (int p = 0; p < info_.n_parameters(); ++p) parameters_.push_back(system.parameter(info_, i, p));
            grow(found_, size_t(system.list.counts[i]) + 1);
            const int count = system.neighbors_within(i, info_.cutoff, found_.data());
            system.refuse_coincident(i, found_.data(), count);
            for (size_t n = 0; n < size_t(count); ++n) {
                center_.push_back(int64_t(k));
                neighbor_.push_back(number_of(system.owner_of(found_[n])));
                for (size_t a = 0; a < 3; ++a)
                    vec_.push_back(positions[3 * size_t(found_[n]) + a] - positions[3 * size_t(i) + a]);
            }
        }
        return n_centers;
    }

    const ModelInfo info_;
    const TorchBridge& bridge_;
    void* const handle_;
    const std::string target_;
    Array<int32_t> number_, atoms_, found_;
    Array<int64_t> types_, center_, neighbor_;
    Array<double> vec_, parameters_, rows_;
    size_t n_centers_ = 0;
    const System* system_ = nullptr;
};

}  // namespace

std::unique_ptr<Program> open_aoti(const ModelInfo& info, Archive& archive, const Json& entry, const char* python,
                                   int threads) {
    const Json& needs = entry["requires"];
    if (needs["machine"].string() != machine_name())
        throw Error(DPAOT_UNAVAILABLE, "it was compiled for ", needs["machine"].string(), ", not ", machine_name());
    const std::set<std::string> flags = cpu_flags();
    for (const Json& flag : needs["cpu_flags"].items())
        if (!flags.count(flag.string())) throw Error(DPAOT_UNAVAILABLE, "this processor lacks ", flag.string());
    const TorchBridge& bridge = load_bridge(python);
    if (release_of(needs["torch"].string()) != release_of(bridge.torch_version))
        throw Error(DPAOT_UNAVAILABLE, "it was compiled with torch ", needs["torch"].string(), ", and torch ",
                    bridge.torch_version, " is installed");

    const std::string prepare = archive.read(entry["members"]["prepare"].string());
    const TemporaryFile package(archive.read(entry["members"]["package"].string()), ".pt2");
    const std::string& target = entry["target"].string();
    void* handle = nullptr;
    if (const char* message = bridge.open(package.path.c_str(), prepare.data(), int64_t(prepare.size()), threads, &handle))
        throw Error(DPAOT_UNAVAILABLE, "libtorch could not load it: ", message);
    return std::make_unique<TorchProgram>(info, bridge, handle, target);
}

}  // namespace dpaot
