// Which program of an artefact runs, and where. Python asks this too.
#pragma once

#include "../io/manifest.h"

namespace dpaot {

struct Wish {
    std::string backend = "auto";
    std::string device = "auto";
    size_t gpu = 0;          // the one to take unless `device` numbers it
    bool in_python = false;  // which alone runs `onnx`
};

struct Candidate {
    const ProgramEntry* program;
    std::string device;    // as torch names it
    std::string obstacle;  // why it was passed over
};

void check_device_name(const std::string& device);
void check_backend_name(const std::string& backend);
// Refuses a GPU that is asked for and is not there.
void check_device_is_there(const Wish& wish);

// Fastest first.
std::vector<Candidate> candidates(const std::vector<ProgramEntry>& programs, const Wish& wish);

// Why a program cannot run on that device, or nothing. None of its code is loaded. torch's version may be left empty.
std::string obstacle(const ProgramEntry& program, const std::string& device, const std::string& torch_version);

// The warning that a faster program was passed over, or nothing.
std::string fallback_notice(const std::string& path, const Wish& wish, const std::vector<Candidate>& passed,
                            const Candidate& chosen);
std::string why_none_runs(const std::string& path, const Wish& wish, const std::vector<Candidate>& passed,
                          const std::vector<ProgramEntry>& programs);

std::string name_of(const Candidate& candidate);
std::string remedy_for(const std::string& path);
bool is_gpu(const std::string& device);

}  // namespace dpaot
