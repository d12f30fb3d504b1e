#include "blocks.h"

#include <algorithm>
#include <bitset>
#include <numeric>
#include <tuple>

#include "../../neighbors/cap.h"

namespace dpaot::native {
namespace {

// Centres are sorted in runs of this length: blocks then have few spare slots, and their atoms stay near each other.
constexpr size_t sorted_together = 1024;

}  // namespace

std::string Blocks::arrange(const EdgeArrays& edges) {
    const auto n_centers = size_t(edges.n_centers);
    if (edges.n_edges > INT32_MAX)
        throw Error(DPAOT_FAILED, "there are over 2^31 edges in this process; use more MPI ranks");
    first_edge_.assign(n_centers + 1, 0);
    for (int64_t e = 0; e < edges.n_edges; ++e)
        ++first_edge_[size_t(edges.center[e]) + 1];
    std::partial_sum(first_edge_.begin(), first_edge_.end(), first_edge_.begin());

    members_.assign(size_t(edges.n_edges), 0);
    for (size_t k = 0; k < outline_.lists.size(); ++k)
        needed_[k] = outline_.lists[k].cap;
    std::vector<std::tuple<size_t, int64_t, int64_t, size_t, int32_t>> order;
    for (size_t i = 0; i < n_centers; ++i) {
        find_members(edges, i);
        const auto is_costly = [&](ListBits bits) { return bits >> outline_.costly_list & 1; };
        const int64_t n_costly =
            std::count_if(members_.data() + first_edge_[i], members_.data() + first_edge_[i + 1], is_costly);
        const int64_t type = outline_.chooses_nets ? edges.types[i] : 0;
        order.emplace_back(i / sorted_together, type, -n_costly, first_edge_[i + 1] - first_edge_[i], int32_t(i));
    }
    std::sort(order.begin(), order.end());
    std::vector<int32_t> centers;
    for (const auto& entry : order)
        centers.push_back(std::get<int32_t>(entry));

    blocks.clear();
    edge.clear();
    lists.clear();
    for (size_t first = 0; first < n_centers; first += outline_.lanes)
        add_block(edges, centers.data() + first, std::min(outline_.lanes, n_centers - first));

    std::string warnings;
    for (size_t k = 0; k < outline_.lists.size(); ++k) {
        const ListRule& rule = outline_.lists[k];
        if (needed_[k] != rule.cap) warnings += cap_warning(rule.cap_key, rule.cap, needed_[k]) + '\n';
    }
    return warnings;
}

// All caps come before any exclusion, so an excluded edge still takes a place.
void Blocks::find_members(const EdgeArrays& edges, size_t center) {
    const size_t first = first_edge_[center], end = first_edge_[center + 1];
    for (size_t k = 0; k < outline_.lists.size(); ++k) {
        const ListRule& rule = outline_.lists[k];
        for (size_t e = first; e < end; ++e) {
            const double* v = edges.vec + 3 * e;
            const bool is_near = v[0] * v[0] + v[1] * v[1] + v[2] * v[2] < rule.reach * rule.reach;
            const bool is_offered = k == 0 || (members_[e] >> rule.parent & 1);
            members_[e] |= ListBits((is_near & is_offered) << k);
        }
        if (!rule.cap.empty()) apply_cap(edges, center, k);
    }
    for (size_t k = 0; k < outline_.lists.size(); ++k) {
        const ListRule& rule = outline_.lists[k];
        const int32_t* excluded = rule.excluded.data() + size_t(edges.types[center]) * n_types_;
        for (size_t e = first; e < end; ++e)
            if (excluded[edges.types[edges.neighbor[e]]] || !(members_[e] >> rule.parent & 1))
                members_[e] &= ListBits(~(1 << k));
    }
}

void Blocks::apply_cap(const EdgeArrays& edges, size_t center, size_t list) {
    const ListRule& rule = outline_.lists[list];
    const size_t first = first_edge_[center], end = first_edge_[center + 1];
    const auto pool_of = [&](size_t e) { return rule.cap.size() == 1 ? 0 : size_t(edges.types[edges.neighbor[e]]); };
    room_ = rule.cap;
    for (size_t e = first; e < end; ++e)
        room_[pool_of(e)] -= members_[e] >> list & 1;
    if (*std::min_element(room_.begin(), room_.end()) >= 0) return;
    for (size_t pool = 0; pool < room_.size(); ++pool)
        needed_[list][pool] = std::max(needed_[list][pool], rule.cap[pool] - room_[pool]);

    ranked_.clear();
    for (size_t e = first; e < end; ++e)
        if (members_[e] >> list & 1) ranked_.emplace_back(nearness(edges.vec + 3 * e), e);
    std::sort(ranked_.begin(), ranked_.end());
    room_ = rule.cap;
    for (size_t rank = 0; rank < ranked_.size(); ++rank) {
        const size_t e = ranked_[rank].second;
        if (rank >= size_t(rule.total_cap) || room_[pool_of(e)]-- <= 0) members_[e] &= ListBits(~(1 << list));
    }
}

void Blocks::add_block(const EdgeArrays& edges, const int32_t* centers, size_t count) {
    const size_t n_lanes = outline_.lanes;
    Block& block = blocks.emplace_back();
    block.centers.fill(centers[0]);
    std::copy_n(centers, count, block.centers.begin());
    block.n_centers = count;
    block.first_slot = edge.size() / n_lanes;
    block.n_slots.fill(0);

    std::vector<uint64_t> order;  // by the lists that an edge is not in, its neighbour's type, and its number
    for (size_t lane = 0; lane < count; ++lane) {
        order.clear();
        for (size_t e = first_edge_[size_t(centers[lane])]; e < first_edge_[size_t(centers[lane]) + 1]; ++e) {
            const uint64_t n_missed = most_lists - std::bitset<most_lists>(members_[e]).count();
            const auto type = uint64_t(outline_.chooses_nets ? edges.types[edges.neighbor[e]] : 0);
            if (members_[e]) order.push_back(n_missed << 56 | type << 32 | e);
        }
        std::sort(order.begin(), order.end());
        block.n_slots[0] = std::max(block.n_slots[0], order.size());
        edge.resize((block.first_slot + block.n_tiles(0) * tile_slots) * n_lanes, -1);
        lists.resize(edge.size(), 0);
        for (size_t slot = 0; slot < order.size(); ++slot) {
            const size_t at = (block.first_slot + slot) * n_lanes + lane;
            edge[at] = int32_t(order[slot] & INT32_MAX);
            lists[at] = members_[size_t(edge[at])];
            for (size_t k = 1; k < outline_.lists.size(); ++k)
                if (lists[at] >> k & 1) block.n_slots[k] = std::max(block.n_slots[k], slot + 1);
        }
    }
}

}  // namespace dpaot::native
