// What all threads share during one run of a native program.
#pragma once

#include <sys/mman.h>

#include <memory>

#include "../../driver/arrays.h"
#include "blocks.h"

namespace dpaot::native {

// Memory that is not cleared, and whose content is lost when it grows.
template <class T>
class Buffer {
public:
    T* data() const { return data_.get(); }

    void reserve(size_t count) {
        if (count <= capacity_ && data_) return;
        data_.reset();
        capacity_ = 0;
        const size_t room = count + count / 8 + lanes::most_lanes, bytes = room * sizeof(T);
        void* memory = nullptr;
        if (posix_memalign(&memory, bytes < huge_page ? 64 : huge_page, bytes)) throw std::bad_alloc();
#ifdef MADV_HUGEPAGE
        if (bytes >= huge_page) madvise(memory, bytes / huge_page * huge_page, MADV_HUGEPAGE);
#endif
        data_.reset(static_cast<T*>(memory));
        capacity_ = room;
    }

private:
    static constexpr size_t huge_page = 1 << 21;
    std::unique_ptr<T, decltype(&free)> data_{nullptr, free};
    size_t capacity_ = 0;
};

// A store is [rows, lanes] for centres, [tiles, rows, slots, lanes] for edges, and one of those for each first edge.
inline size_t store_size(const Store& store, const Block& block, size_t n_lanes) {
    if (store.domain.is_centers()) return store.rows * n_lanes;
    const size_t list = store.domain.list(), of_edges = block.n_tiles(list) * store.rows * tile_slots * n_lanes;
    return store.domain.is_edges() ? of_edges : block.n_slots[list] * of_edges;
}

// Of all stores that are kept, or of all that are not.
inline size_t size_of_stores(const Outline& outline, const Block& block, bool kept) {
    size_t size = 0;
    for (const Store& store : outline.stores)
        size += store.is_kept == kept ? store_size(store, block, outline.lanes) : 0;
    return size;
}

template <class Real>
struct State {
    State(const Outline& outline, int n_types) : blocks(outline, n_types), tables(outline.n_buffers) {}

    Real* line(const Table& table, size_t atom) const { return tables[table.buffer].data() + atom * table.stride; }

    EdgeArrays edges{};
    Blocks blocks;
    Buffer<Real> kept;
    std::vector<size_t> kept_starts;  // of each block
    std::vector<Buffer<Real>> tables;
    Array<double> outputs;   // [centres, output_width]
    Array<double> gradient;  // [edges, 3]
};

}  // namespace dpaot::native
