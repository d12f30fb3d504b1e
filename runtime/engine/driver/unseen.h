// A model may list elements that its training data lacked. Pretrained ones list all 118.
#pragma once

#include "../error.h"
#include "../io/manifest.h"

namespace dpaot {

inline std::string unseen_warning(const std::string& element) {
    return text("the model was not trained on ", element,
                ", so its results with that element mean nothing; choose a head that was, or fine-tune it");
}

// The types must have been checked.
inline void warn_of_unseen(const ModelInfo& info, const dpaot_atoms& atoms, Warnings& warnings) {
    if (info.unseen_types.empty()) return;
    std::vector<char> is_present(size_t(info.n_types()));
    for (int32_t i = 0; i < atoms.count; ++i)
        if (atoms.types[i] >= 0) is_present[size_t(atoms.types[i])] = true;
    for (const size_t type : info.unseen_types)
        if (is_present[type]) warnings.once_each(unseen_warning(info.type_names[type]));
}

}  // namespace dpaot
