#include "conversion.h"

#include <strings.h>

#include <filesystem>
#include <fstream>

#include "../io/archive.h"
#include "../io/json.h"
#include "process.h"

namespace dpaot {
namespace {

std::string for_shell(const std::string& word) {
    const char* plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+./";
    if (word.find_first_not_of(plain) == word.npos) return word;
    std::string quoted = "'";
    for (const char letter : word)
        quoted += letter == '\'' ? "'\\''" : std::string(1, letter);
    return quoted + "'";
}

}  // namespace

bool is_artefact(const std::string& path) {
    const std::string manifest = "manifest.json";
    constexpr size_t name_offset = 30;  // in the header of a zip's first member
    try {
        if (Archive(path).has(manifest)) return true;
    } catch (const Malformed&) {  // it may be cut short, so go by the start
    }
    std::string start(name_offset + manifest.size(), '\0');
    std::ifstream(path, std::ios::binary).read(start.data(), std::streamsize(start.size()));
    return start.rfind("PK\3\4", 0) == 0 && start.substr(name_offset) == manifest;
}

bool is_published_name(const std::string& path) {
    // As in runtime/artefact/published.py.
    for (const char* name : {"DPA-2.4-7M", "DPA-3.1-3M", "DPA-3.2-5M", "DPA-3.3-1M", "DPA3-Omol-Large",
                             "DPA4-Nano-OMat24-v20260805", "DPA4-Mini-OMat24-v20260805", "DPA4-Neo-OMat24-v20260805",
                             "DPA4-Air-OMat24-v20260805", "DPA4-Plus-OMat24-v20260805"})
        if (strcasecmp(name, path.c_str()) == 0) return true;
    return false;
}

std::string converted(const std::string& path, const std::string& backend, const std::string& device,
                      const char* python, Warnings& warnings) {
    const bool is_name = is_published_name(path);
    const bool lacks_program = !is_name && is_artefact(path);
    const dpaot_status status = lacks_program ? DPAOT_UNAVAILABLE : DPAOT_BAD_FILE;
    std::string line;
    try {
        line = last_line_of({python_program(python), "-P", "-m", "dpaot.runtime.artefact.conversion_for_engine", path,
                             backend, device});
    } catch (const Error& error) {
        if (lacks_program)
            throw Error(status, path, ": it has no ", backend, " program, and building one needs Python (",
                        error.what(), "). Add it with: dp-export ", for_shell(path), " --programs ", backend);
        const std::string output = (is_name ? path : std::filesystem::path(path).stem().string()) + ".dpaot";
        throw Error(status, path, " is not a dpaot artefact, and converting it needs Python (", error.what(),
                    "). Convert it with: dp-export ", for_shell(path), " -o ", for_shell(output));
    }
    try {
        const Json reply = Json::parse(line);
        if (reply.has("error"))
            throw Error(reply["blames"].string() == "file" ? status : DPAOT_UNAVAILABLE, reply["error"].string());
        for (const Json& warning : reply["warnings"].items())
            warnings.once(warning.string(), warning.string());
        return reply["path"].string();
    } catch (const Malformed&) {
        throw Error(status, path, " must be converted, and ", python_program(python),
                    " gave no answer; set DPAOT_PYTHON to a Python that has dpaot, or use dp-export ", for_shell(path));
    }
}

}  // namespace dpaot
