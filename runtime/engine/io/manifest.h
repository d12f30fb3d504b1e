// What an artefact says about its model and its programs. docs/artefact.md describes the format.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "model_info.h"

namespace dpaot {

struct ProgramEntry {
    explicit ProgramEntry(const Json& entry);
    const std::string& member(const std::string& role) const;

    std::string kind, device, target, precision;
    std::map<std::string, std::string> members;  // role -> name in the zip

    // What it requires. Empty or 0 means anything.
    std::string machine, torch;
    std::vector<std::string> cpu_flags;
    int capability = 0;
};

struct Manifest {
    // `path` is for messages.
    Manifest(const std::string& text, const std::string& path);

    Json model;
    ModelInfo info;
    std::vector<ProgramEntry> programs;
    std::optional<ProgramEntry> grade;  // the native program of the extrapolation grade
};

}  // namespace dpaot
