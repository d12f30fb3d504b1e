// Opens an artefact and loads the fastest of its programs that can run here.
#pragma once

#include "program.h"

namespace dpaot {

struct Artefact {
    Artefact(const std::string& path, const dpaot_options& options, Warnings& warnings);

    ModelInfo info;
    std::unique_ptr<Program> program;
    std::string backend, precision, device;
};

}  // namespace dpaot
