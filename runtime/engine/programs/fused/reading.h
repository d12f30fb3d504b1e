// Checks that the readers of a fused program's arrays share.
#pragma once

#include "../../io/named_arrays.h"
#include "../../neighbors/cap.h"

namespace dpaot::fused_arrays {

inline void require(bool condition, const std::string& name) {
    if (!condition) throw Malformed("the array ", name, " is out of range");
}

inline double scalar(const NamedArrays& arrays, const std::string& name) { return arrays.get<double>(name, {})[0]; }

inline Array<int32_t> indices(const NamedArrays& arrays, const std::string& name, std::initializer_list<int> shape,
                              int end) {
    Array<int32_t> values = arrays.get<int32_t>(name, shape);
    for (const int32_t value : values)
        require(value >= 0 && value < end, name);
    return values;
}

inline bool flag(const NamedArrays& arrays, const std::string& name) { return indices(arrays, name, {}, 2)[0]; }

// It is at most `longest`, and that unless the file gives one.
inline double cutoff(const NamedArrays& arrays, const std::string& prefix, double longest) {
    const double found = arrays.has(prefix + "cutoff") ? scalar(arrays, prefix + "cutoff") : longest;
    require(found > 0 && found <= longest, prefix + "cutoff");
    return found;
}

// The `sel` of an imported model. Without its arrays, it keeps all neighbours.
inline NeighborCap cap(const NamedArrays& arrays, const std::string& prefix, int n_types) {
    const std::string name = prefix + "cap", key = prefix + "cap_key";
    if (!arrays.has(name)) return {{}, 0};
    const auto limits = indices(arrays, name, {arrays.extent(name, 0) == 1 ? 1 : n_types}, 1 << 20);
    NeighborCap found({limits.begin(), limits.end()}, indices(arrays, prefix + "total_cap", {}, 1 << 30)[0]);
    if (arrays.has(key)) {
        const auto letters = indices(arrays, key, {arrays.extent(key, 0)}, 128);
        found.key.assign(letters.begin(), letters.end());
    }
    return found;
}

}  // namespace dpaot::fused_arrays
