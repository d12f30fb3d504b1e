// Deals centres into blocks, one in each lane, and their edges into slots.
//
// An edge has the same slot in every list, and a mask says which lists it is in. Edges that are in more lists come
// first, so that a loop over a short list ends early.
#pragma once

#include <array>

#include "../../driver/arrays.h"
#include "plan.h"

namespace dpaot::native {

struct Block {
    std::array<int32_t, lanes::most_lanes> centers;  // spare lanes repeat the first
    size_t n_centers;
    size_t first_slot;                       // among those of all blocks
    std::array<size_t, most_lists> n_slots;  // up to the last edge that each list has in any lane

    size_t n_tiles(size_t list) const { return (n_slots[list] + tile_slots - 1) / tile_slots; }
};

class Blocks {
public:
    Blocks(const Outline& outline, int n_types) : outline_(outline), n_types_(size_t(n_types)) {}

    // Returns a line for each warning.
    std::string arrange(const EdgeArrays& edges);

    std::vector<Block> blocks;
    // By slot and lane. A block has whole tiles.
    std::vector<int32_t> edge;    // -1 in a spare place
    std::vector<ListBits> lists;  // a bit for each

private:
    void find_members(const EdgeArrays& edges, size_t center);
    void apply_cap(const EdgeArrays& edges, size_t center, size_t list);
    void add_block(const EdgeArrays& edges, const int32_t* centers, size_t count);

    const Outline& outline_;
    const size_t n_types_;
    std::vector<size_t> first_edge_;                   // of each centre, and the end
    std::vector<ListBits> members_;                    // by edge
    std::array<std::vector<int>, most_lists> needed_;  // by each cap, to keep all edges
    std::vector<int> room_;
    std::vector<std::pair<double, size_t>> ranked_;
};

}  // namespace dpaot::native
