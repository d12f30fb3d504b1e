#include "manifest.h"

#include "../error.h"

namespace dpaot {
namespace {

constexpr int format_version = 2;

std::vector<std::string> roles_of(const ProgramEntry& program) {
    if (program.kind == "fused" && program.device == "cpu") return {"tables"};
    if (program.members.count("companion")) return {"package", "companion"};
    if (program.kind == "fused" || program.kind == "aoti") return {"package", "prepare"};
    if (program.kind == "native") return {"plan", "arrays"};
    if (program.kind == "torchscript") return {"module"};
    if (program.kind == "onnx") return {"graph"};
    return {};
}

}  // namespace

ProgramEntry::ProgramEntry(const Json& entry)
    : kind(entry["kind"].string()),
      device(entry["device"].string()),
      target(entry["target"].string()),
      precision(entry["precision"].string()) {
    for (const std::string& role : entry["members"].keys())
        members[role] = entry["members"][role].string();
    for (const std::string& role : roles_of(*this))
        member(role);

    const Json& needs = entry["requires"];
    needs.keys();
    machine = string_or_empty(needs, "machine");
    torch = string_or_empty(needs, "torch");
    if (needs.has("cpu_flags")) cpu_flags = needs["cpu_flags"].strings();
    if (needs.has("capability")) capability = int(needs["capability"].integer(0, 1 << 20));

    // Python prints these.
    for (const std::string& name : entry["error"].keys())
        entry["error"][name].number();
    entry["details"].keys();
}

const std::string& ProgramEntry::member(const std::string& role) const {
    const auto found = members.find(role);
    if (found == members.end()) throw Malformed("a program lacks its ", role);
    return found->second;
}

Manifest::Manifest(const std::string& text, const std::string& path) {
    const Json manifest = Json::parse(text);
    if (!manifest.has("format") || manifest["format"].dump() != "\"dpaot\"")
        throw Error(DPAOT_BAD_FILE, path, " is not a dpaot artefact, nor any other model file");
    if (const int64_t version = manifest["version"].integer(1, 1 << 30); version > format_version)
        throw Error(DPAOT_BAD_FILE, path, " has format version ", version,
                    ", newer than this dpaot reads; upgrade dpaot");
    model = with_declarations(manifest["model"]);
    info = read_info(model);
    for (const Json& entry : manifest["programs"].items())
        programs.emplace_back(entry);
    if (manifest.has("extrapolation")) grade.emplace(manifest["extrapolation"]);
    if (grade && (grade->kind != "native" || !info.output("energy") || info.output("extrapolation") || info.partners))
        throw Malformed("its extrapolation grade is not declared rightly");

    // Python reads these.
    for (const char* section : {"versions", "sha256"})
        for (const std::string& name : manifest[section].keys())
            manifest[section][name].string();
    model["precision"].string();
    model["descriptor"].string();
}

}  // namespace dpaot
