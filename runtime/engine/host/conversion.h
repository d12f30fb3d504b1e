// Has Python convert a model file that is no artefact, or build a program that an artefact lacks.
#pragma once

#include <string>

#include "../error.h"

namespace dpaot {

// By content. A damaged artefact counts as one.
bool is_artefact(const std::string& path);

// Whether it stands for a published model, in any letter case. Python fetches those.
bool is_published_name(const std::string& path);

// The path of an artefact in the cache; see runtime/artefact/conversion.py.
std::string converted(const std::string& path, const std::string& backend, const std::string& device,
                      const char* python, Warnings& warnings);

}  // namespace dpaot
