#include "artefact.h"

#include "archive.h"
#include "torch_program.h"

namespace dpaot {
namespace {

constexpr int format_version = 1;

Json read_manifest(Archive& archive, const std::string& path) {
    if (archive.has_ending("/data.pkl"))
        throw Error(DPAOT_BAD_FILE, path, " is a checkpoint or a DeePMD-kit model, not a dpaot artefact. Convert it with: ",
                    "dp-export ", path, " -o model.dpaot");
    if (!archive.is_zip() && path.size() > 3 && path.compare(path.size() - 3, 3, ".pb") == 0)
        throw Error(DPAOT_BAD_FILE, path, " is a TensorFlow model. Convert it with DeePMD-kit first (dp convert-backend ", path,
                    " model.pth), and then with: dp-export model.pth");
    const Error foreign(DPAOT_BAD_FILE, path, " is not a dpaot artefact; dp-export makes one from a .pt or .pth model");
    if (!archive.has("manifest.json")) throw foreign;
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

}  // namespace

Artefact::Artefact(const std::string& path, const dpaot_options& options, Warnings& warnings) try {
    const std::string wanted = options.backend ? options.backend : "auto";
    if (wanted != "auto" && wanted != "fused" && wanted != "aoti")
        throw Error(DPAOT_BAD_INPUT, "the backend '", wanted, "' is unknown; choose auto, fused or aoti");
    if (options.threads < 0 || options.threads > 4096)
        throw Error(DPAOT_BAD_INPUT, "threads must be from 1 to 4096, not ", options.threads);
    const int threads = std::max(options.threads, 1);

    Archive archive(path);
    const Json manifest = read_manifest(archive, path);
    info = read_info(manifest["model"]);

    std::string refusals;
    for (const std::string kind : {"fused", "aoti"}) {
        if (wanted != "auto" && wanted != kind) continue;
        for (const Json& entry : manifest["programs"].items()) {
            if (entry["kind"].string() != kind || entry["device"].string() != "cpu") continue;
            if (kind == "fused" && info.tensor_size) throw Malformed("a tensor model has no fused program");
            backend = kind;
            precision = entry["precision"].string();
            try {
                program = kind == "fused"
                              ? open_fused(info, precision, archive.read(entry["members"]["tables"].string()), threads)
                              : open_aoti(info, archive, entry, options.python, threads);
            } catch (const Error& error) {
                if (error.status != DPAOT_UNAVAILABLE || kind == "fused") throw;
                refusals += text("its ", kind, " program cannot run here: ", error.what(), ". ");
                continue;
            }
            if (!refusals.empty()) warnings.once("fallback", text(path, ": ", refusals, "Using ", entry["target"].string()));
            return;
        }
    }
    if (refusals.empty()) refusals = text("it has no ", wanted == "auto" ? "CPU" : wanted, " program. ");
    throw Error(DPAOT_UNAVAILABLE, path, ": ", refusals, "Add programs for this machine with: dp-export ", path);
} catch (const Malformed& fault) {
    throw Error(DPAOT_BAD_FILE, path, " is damaged: ", fault.what(), ". Copy or export it again");
}

}  // namespace dpaot
