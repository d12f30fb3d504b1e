// A native program as the engine runs it. docs/artefact.md describes its file, and export/targets/native writes that.
#pragma once

#include <deque>
#include <string>
#include <variant>
#include <vector>

#include "../../array.h"
#include "../../ops/lanes/lanes.h"

namespace dpaot::native {

using lanes::Form;
using lanes::Mask;
using lanes::tile_slots;

constexpr int most_lists = 16;
using ListBits = uint16_t;
constexpr size_t widest_span = 8;
constexpr int edge_columns = 5;  // vec, the neighbour's type, and the slot

// What a step loops over, and what a store has rows for: centres, the edges of a list, or its pairs of edges.
struct Domain {
    int code = 0;

    bool is_centers() const { return code == 0; }
    bool is_edges() const { return code % 2 == 1; }
    bool is_pairs() const { return code > 0 && code % 2 == 0; }
    size_t list() const { return size_t(code - 1) / 2; }
};

// Which edges are in a list; see model/graph/prepare.py.
struct ListRule {
    size_t parent;  // an earlier list, from which it takes its edges
    double reach;
    std::vector<int> cap;  // none, one number for all types, or one for each
    int total_cap;         // only so many nearest edges compete for its places
    std::string cap_key;
    Array<int32_t> excluded;  // [types, types]
};

struct Store {
    Domain domain;
    bool is_kept;  // for all blocks of centres, from stage to stage
    size_t rows;
};

// It has a line for each atom. One stage writes it, the halo completes it, and later stages read it.
struct Table {
    size_t width, stride;
    int written_in = -1, last_read_in = -1;
    bool is_sum = false;  // edges add to the lines of their neighbours; otherwise each centre writes its own
    size_t buffer = 0;    // tables that are not needed at the same time share one
};

template <class Real>
struct ChosenLinear {
    lanes::Linear<Real> first;  // of the nets
    int32_t choice;             // the row that holds the number of a net
    int nets;
    size_t stride;
};

template <class Real>
struct Lookup {
    lanes::Columns columns;
    int32_t index;
    const Real* table;
    int length;
    size_t width;
};

struct StoreAccess {
    enum { load, store, accumulate } kind;
    size_t place;
    lanes::Copy copy;
};

struct TableAccess {
    bool writes;
    size_t place;
    lanes::Columns columns;
};

// To or from the arrays of the driver.
struct DriverAccess {
    bool writes;
    int count;
    const int32_t *rows, *columns;
};

// One of P, A and B from the other two, where the sum of P(e, f) A(e, c) B(f, c) is meant.
struct SlotProduct {
    struct Factor {
        size_t place;
        std::vector<int64_t> offsets;  // [heads] or [heads, channels]
    };
    char result;
    size_t list;
    int heads, channels;
    Factor p, a, b;
};

template <class Real>
using Instruction =
    std::variant<lanes::Sum<Real>, lanes::Product<Real>, lanes::Linear<Real>, lanes::Function<Real>, lanes::Maximum,
                 ChosenLinear<Real>, Lookup<Real>, StoreAccess, TableAccess, DriverAccess, SlotProduct>;

template <class Real>
struct Step {
    Domain loop;
    size_t span = 1;  // tiles that it takes at once
    // In a loop over pairs, `before` and `after` run once for each first edge.
    std::vector<Instruction<Real>> before, body, after;
};

// What does not depend on the precision.
struct Outline {
    size_t lanes;
    std::vector<ListRule> lists;
    std::vector<Store> stores;
    std::vector<Table> tables;
    size_t n_buffers = 0;
    size_t costly_list = 0;     // centres are sorted by their number of neighbours in it
    bool chooses_nets = false;  // then they are sorted by type too
    size_t output_width = 0;
    Array<double> offsets;  // [types, output_width]
};

template <class Real>
struct Plan : Outline {
    int32_t first_tile, workspace_size;
    std::vector<std::vector<Step<Real>>> stages;

    // The instructions point into these.
    std::deque<Array<int32_t>> integers;
    std::deque<Array<Real>> numbers;
    std::deque<Array<lanes::Term<Real>>> terms;
};

}  // namespace dpaot::native
