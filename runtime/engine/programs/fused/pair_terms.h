// The pair terms of a fused program, in float64. model/pair_terms has their equations.
#pragma once

#include <optional>

#include "../../driver/task.h"
#include "../../io/named_arrays.h"
#include "../../neighbors/cap.h"

namespace dpaot {

struct Sloped {
    double value, slope;  // and its derivative in r
};

// From 0 to 1 as y goes from 0 to 1, with its slope in y.
inline Sloped smooth_step(double y) {
    y = std::clamp(y, 0.0, 1.0);
    return {y * y * y * (10 + y * (6 * y - 15)), 30 * y * y * (1 - y) * (1 - y)};
}

// Which edges a term sums over.
struct EdgeRule {
    EdgeRule(const NamedArrays& arrays, const std::string& prefix, const ModelInfo& info);

    double cutoff;
    NeighborCap cap;
    Array<int32_t> deleted;  // [types, types]
};

class PairTable {
public:
    PairTable(const NamedArrays& arrays, const std::string& prefix, int n_types);

    // `pair` counts through [types, types].
    Sloped at(size_t pair, double r) const;

private:
    int pieces_;
    Array<double> grid_, coefficients_;
};

struct Handover {
    Handover(const NamedArrays& arrays, const ModelInfo& info);

    EdgeRule edges;
    PairTable table;
    Array<double> bias;  // [types]
    double inner, outer, alpha, log_floor;
    double idle_up_to;  // with its nearest neighbour from `outer` to here, an atom has the net's energy
};

struct Core {
    Core(const NamedArrays& arrays, const ModelInfo& info);

    // The distance that the rest of the model sees.
    Sloped seen(size_t pair, double r) const;
    Sloped repulsion(size_t pair, double r) const;

    EdgeRule edges;
    double ramp;                            // as a share of the radius
    Array<double> radius, strength, decay;  // [types, types], and twice [types, types, 4]
};

struct PairTerms {
    PairTerms(const NamedArrays& arrays, const ModelInfo& info);

    size_t n_types;
    std::optional<Core> core;
    std::optional<Handover> handover;
    std::vector<std::pair<EdgeRule, PairTable>> tables;  // they are added
    Array<double> squared_radius;                        // [types, types] of the core, or zeros
};

// Evaluates them for the atoms of a block.
class PairTermPass {
public:
    explicit PairTermPass(const PairTerms& terms);

    void clear() { edges_.clear(); }

    // Changes the net's energy of atom i to the model's, and returns the factor that the net has in that.
    // `nearest` is the least distance that the net saw, and `in_core` whether the core has changed any.
    double apply(const System& system, int32_t i, double nearest, bool in_core, double& energy);

    void commit(const Task& task) const;

    // For their findings.
    std::vector<NeighborCap> caps;

private:
    struct Edge {
        int32_t center, neighbor;
        size_t pair;
        double v[3], r;
        Sloped seen;
        double slope;  // dU/dr
    };

    // Appends the edges of a rule, and returns the position of the first.
    size_t add_edges(const System& system, int32_t i, const EdgeRule& rule, NeighborCap& cap);
    double add_table(const PairTable& table, size_t first, double factor);
    double hand_over(const System& system, int32_t i, double& energy);

    const PairTerms& terms_;
    const size_t n_types_;
    NeighborCap unreported_;  // of the model's own list, on which the descriptor reports
    std::vector<Edge> edges_;
    std::vector<int> per_type_;
    Array<int32_t> within_;
    Array<double> weights_;
};

}  // namespace dpaot
