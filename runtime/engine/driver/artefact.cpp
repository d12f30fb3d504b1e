#include "artefact.h"

#include "../io/archive.h"
#include "../host/conversion.h"
#include "../host/machine.h"
#include "../programs/torch/open.h"

namespace dpaot {
namespace {

constexpr int format_version = 1;

Json read_manifest(Archive& archive, const std::string& path) {
    const Error foreign(DPAOT_BAD_FILE, path, " is not a dpaot artefact, nor any other model file");
    Json manifest = Json::parse(archive.read("manifest.json"));
    if (!manifest.has("format") || manifest["format"].string() != "dpaot") throw foreign;
    if (const int64_t version = manifest["version"].integer(1, 1 << 30); version > format_version)
        throw Error(DPAOT_BAD_FILE, path, " has format version ", version, ", newer than this dpaot reads; upgrade dpaot");
    return manifest;
}

ModelInfo read_info(const Json& model) {
    ModelInfo info;
    for (const Json& name : model["type_map"].items()) info.type_names.push_back(name.string());
    info.cutoff = model["cutoff"].number();
    info.center_share = model["center_share"].number();
    const std::string& output = model["output"].string();
    if (output != "energy" && output != "dipole" && output != "polar") throw Malformed("its output is unknown");
    info.tensor_size = output == "energy" ? 0 : output == "dipole" ? 3 : 9;
    info.n_fparam = int(model["numb_fparam"].integer(0, 1 << 16));
    info.n_aparam = int(model["numb_aparam"].integer(0, 1 << 16));
    info.halo_width = int(model["halo_width"].integer(0, 1 << 20));
    if (!model["default_fparam"].is_null()) {
        for (const Json& value : model["default_fparam"].items()) info.default_fparam.push_back(value.number());
        if (int(info.default_fparam.size()) != info.n_fparam) throw Malformed("default_fparam has the wrong length");
    }
    if (info.type_names.empty() || info.type_names.size() > 4096 || !(info.cutoff > 0))
        throw Malformed("its elements or its cutoff are out of range");
    return info;
}

// Fastest first, as in runtime/selection.py.
constexpr std::pair<const char*, const char*> ranking[] = {{"fused", "cuda"},       {"aoti", "cuda"}, {"fused", "cpu"},
                                                           {"torchscript", "cuda"}, {"aoti", "cpu"},  {"torchscript", "cpu"}};

void check_options(const std::string& backend, const std::string& device, const dpaot_options& options) {
    if (backend == "onnx") throw Error(DPAOT_BAD_INPUT, "the onnx program runs in Python only; choose torchscript");
    if (backend != "auto" && backend != "fused" && backend != "aoti" && backend != "torchscript")
        throw Error(DPAOT_BAD_INPUT, "the backend '", backend, "' is unknown; choose auto, fused, aoti or torchscript");
    const bool numbered = device.rfind("cuda:", 0) == 0 && device.size() > 5 && device.size() < 9 &&
                          device.find_first_not_of("0123456789", 5) == std::string::npos;
    if (!numbered && device != "auto" && device != "cpu" && device != "cpu:0" && device != "cuda")
        throw Error(DPAOT_BAD_INPUT, "the device '", device, "' is unknown; choose auto, cpu, cuda or cuda:N");
    if (options.threads < 0 || options.threads > 4096)
        throw Error(DPAOT_BAD_INPUT, "threads must be from 1 to 4096, not ", options.threads);
    if (options.node_rank < 0) throw Error(DPAOT_BAD_INPUT, "node_rank is negative");
}

bool has_program(const Json& manifest, const std::string& backend, const std::string& device) {
    for (const Json& entry : manifest["programs"].items()) {
        const std::string& place = entry["device"].string();
        if (entry["kind"].string() == backend && (device == "auto" || place == "any" || device.rfind(place, 0) == 0)) return true;
    }
    return false;
}

bool runs_as_it_is(const std::string& path, const std::string& backend, const std::string& device) {
    if (!is_artefact(path)) return false;
    Archive archive(path);
    return backend == "auto" || has_program(read_manifest(archive, path), backend, device);
}

// As torch names it.
std::string device_at(const std::string& place, const std::string& wanted, int node_rank) {
    if (wanted.find(':') != std::string::npos) return wanted;
    return place == "cpu" ? place : text("cuda:", size_t(node_rank) % std::max<size_t>(gpu_capabilities().size(), 1));
}

}  // namespace

Artefact::Artefact(const std::string& path, const dpaot_options& options, Warnings& warnings) try {
    const std::string wanted = options.backend ? options.backend : "auto", where = options.device ? options.device : "auto";
    check_options(wanted, where, options);
    const int threads = std::max(options.threads, 1);
    if (where.rfind("cuda", 0) == 0) {
        const std::string name = device_at("cuda", where, options.node_rank);
        if (const std::string reason = why_gpu_is_absent(std::stoul(name.substr(5))); !reason.empty())
            throw Error(DPAOT_UNAVAILABLE, "the device ", name, " cannot be used: ", reason, "; use the device cpu, or see dp doctor");
    }

    Archive archive(runs_as_it_is(path, wanted, where) ? path : converted(path, wanted, where, options.python, warnings));
    const Json manifest = read_manifest(archive, path);
    info = read_info(manifest["model"]);

    std::string refusals;
    const std::string remedy = "Add programs for this machine with: dp-export " + path;
    for (const auto& [kind, place] : ranking) {
        backend = kind;
        if ((wanted != "auto" && wanted != backend) || (where != "auto" && where.rfind(place, 0) != 0)) continue;
        const bool on_gpu = std::string(place) == "cuda";
        const std::string name = backend + (on_gpu ? " (cuda)" : "");
        std::string lost = refusals;  // a program for another machine is no loss if its like is chosen
        for (const Json& entry : manifest["programs"].items()) {
            const bool portable = entry["device"].string() == "any";
            if (entry["kind"].string() != backend || (entry["device"].string() != place && !portable)) continue;
            if (portable && on_gpu && where == "auto" && gpu_capabilities().empty()) continue;
            if (backend == "fused" && info.tensor_size) throw Malformed("a tensor model has no fused program");
            precision = entry["precision"].string();
            device = device_at(place, where, options.node_rank);
            if (backend == "fused" && !on_gpu) {
                program = open_fused(info, precision, archive.read(entry["members"]["tables"].string()), threads);
            } else try {
                program = open_in_torch(info, archive, entry, device, options.python, threads);
            } catch (const Error& error) {
                if (error.status != DPAOT_UNAVAILABLE) throw;
                if (refusals.find(error.what()) == std::string::npos)
                    refusals += text("its ", name, " program cannot run here: ", error.what(), ". ");
                continue;
            }
            if (lost.empty() && portable && on_gpu && wanted == "auto") lost = "it has no program compiled for this GPU. ";
            if (!lost.empty()) warnings.once("fallback", text(path, ": ", lost, "Using ", name, ", which is slower. ", remedy));
            return;
        }
    }
    if (refusals.empty()) {
        refusals = text("it has no ", wanted == "auto" ? "" : wanted + " ", "program", where == "auto" ? "" : " for " + where, ", only");
        for (const Json& entry : manifest["programs"].items())
            refusals += text(" ", entry["kind"].string(), " (", entry["kind"].string() == "onnx" ? "for Python" : entry["device"].string(), ")");
        refusals += ". ";
    }
    throw Error(DPAOT_UNAVAILABLE, path, ": ", refusals, remedy);
} catch (const Malformed& fault) {
    throw Error(DPAOT_BAD_FILE, path, " is damaged: ", fault.what(), ". Copy or export it again");
}

}  // namespace dpaot
