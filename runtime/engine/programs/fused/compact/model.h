// The table, polynomials and weights of DPA-4C's fused program, checked and packed. docs/artefact.md lists the arrays.
#pragma once

#include "../tables.h"

namespace dpaot {

template <class Real>
class CompactModel {
public:
    CompactModel(const NamedArrays& arrays, const ModelInfo& info, int lanes);

    static constexpr bool mixes_types = true;  // in a block, as they share the net

    bool has_energy(int type) const { return has_energy_[size_t(type)]; }

    const Curves<Real>& curves() const { return curves_; }
    Polynomials<Real> polynomials() const { return {n_sums_, n_rows_, n_features, starts_.data(), terms_.data()}; }

    double cutoff;
    double reach;  // no training frame had a closer pair
    Array<double> parameter_shift, parameter_scale;
    Array<double> offsets;   // [types] in eV
    Array<int32_t> deleted;  // [types, types]
    int n_type_inputs;
    Array<Real> type_inputs;  // [types, n_type_inputs]: the net's inputs after the features
    PairTerms terms;
    int n_features;
    Plan<Real> net;

private:
    void read_curves(const NamedArrays& arrays, int n_types, int lanes);
    void read_polynomials(const NamedArrays& arrays);

    Array<int32_t> has_energy_;
    Curves<Real> curves_{};
    Array<Real> table_, film_;
    int n_sums_ = 0, n_rows_ = 0;
    Array<int32_t> starts_;
    std::vector<Term<Real>> terms_;
};

inline bool is_compact(const NamedArrays& arrays) { return arrays.has("curves"); }

}  // namespace dpaot
