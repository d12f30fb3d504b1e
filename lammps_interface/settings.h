// The words of a pair_style line.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "pointers.h"

namespace dpaot_lammps {

// Where the frame parameters, or the atom parameters, come from.
struct Source {
    enum Kind { none, constant, compute, fix } kind = none;
    std::vector<double> values;
    std::string id;
    int first = 0;  // 1-based, in a fix's vector; 0 for its scalar
};

struct Settings {
    Settings(LAMMPS_NS::LAMMPS* lmp, const std::string& style, int narg, char** arg);  // `style` starts each message

    std::vector<std::string> files;
    std::string backend = "auto", device = "auto", out_file = "model_devi.out", ttm;
    int out_freq = 100;
    std::optional<int> grade_interval;  // steps between samples of the grade, 0 for none; or nothing for `auto`
    bool atomic = false;
    bool wants_list = false;  // that of LAMMPS, even where the engine could search
    std::optional<double> relative, relative_v;
    Source fparam, aparam;
    std::vector<double> charge_spin;
};

}  // namespace dpaot_lammps
