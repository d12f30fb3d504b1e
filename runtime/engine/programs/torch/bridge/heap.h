// Memory for the large tensors of a run on the CPU.
//
// malloc needs about twice the memory that these tensors hold, and faults its pages in again at every step. Here
// they lie side by side in huge pages that are kept. And a heap that would outgrow the machine fails, where Linux
// would kill the process without a word.
#pragma once

#include <c10/core/CPUAllocator.h>
#include <sys/mman.h>

#include <algorithm>
#include <map>
#include <mutex>

namespace dpaot {

class Heap final : public c10::Allocator {
public:
    // It serves a thread while this is set there. All else in the process goes to torch's allocator, as before.
    static inline thread_local int64_t (*free_memory)() = nullptr;

    static Heap& instance() {
        static Heap* const heap = new Heap;  // tensors may outlive static objects
        return *heap;
    }

    c10::DataPtr allocate(size_t size) override {
        if (!free_memory || size < smallest) return usual_->allocate(size);
        char* start = take((size + 63) / 64 * 64);
        return {start, start, release, c10::Device(c10::kCPU)};
    }

    c10::DeleterFnPtr raw_deleter() const override { return release; }
    void copy_data(void* to, const void* from, size_t count) const override { default_copy_data(to, from, count); }

    // Returns the unused pages to the system.
    void trim() {
        const std::lock_guard<std::mutex> lock(mutex_);
        for (const auto& [start, size] : Ranges(std::move(free_))) {
            const size_t lead = -reinterpret_cast<uintptr_t>(start) % page,
                         whole = (size - std::min(lead, size)) / page * page;
            if (whole) munmap(start + lead, whole);
            add_free(start, whole ? lead : size);
            if (whole) add_free(start + lead + whole, size - lead - whole);
        }
    }

private:
    using Ranges = std::map<char*, size_t>;
    static constexpr size_t smallest = 1 << 15, page = 1 << 21;

    Heap() : usual_(c10::GetCPUAllocator()) { c10::SetCPUAllocator(this); }

    char* take(size_t size) {
        const std::lock_guard<std::mutex> lock(mutex_);
        for (bool first_try = true;; first_try = false) {
            const auto lowest =
                std::find_if(free_.begin(), free_.end(), [&](const auto& range) { return range.second >= size; });
            if (lowest != free_.end()) {
                const auto [start, room] = *lowest;
                free_.erase(lowest);
                add_free(start + size, room - size);
                used_[start] = size;
                return start;
            }
            const auto last = free_.rbegin();
            extend(first_try && last != free_.rend() && last->first + last->second == top_ ? size - last->second
                                                                                           : size);
        }
    }

    void extend(size_t size) {
        size = (size + page - 1) / page * page;
        void* start = int64_t(size) > free_memory()
                          ? MAP_FAILED
                          : mmap(top_, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (start == MAP_FAILED) throw std::bad_alloc();
        madvise(start, size, MADV_HUGEPAGE);
        add_free(static_cast<char*>(start), size);
        top_ = static_cast<char*>(start) + size;
    }

    void add_free(char* start, size_t size) {
        if (!size) return;
        if (const auto next = free_.extract(start + size)) size += next.mapped();
        auto before = free_.lower_bound(start);
        if (before != free_.begin() && (--before, before->first + before->second == start))
            before->second += size;
        else
            free_[start] = size;
    }

    static void release(void* start) {
        Heap& heap = instance();
        const std::lock_guard<std::mutex> lock(heap.mutex_);
        if (const auto range = heap.used_.extract(static_cast<char*>(start)))
            heap.add_free(range.key(), range.mapped());
        else
            heap.usual_->raw_deallocate(start);
    }

    c10::Allocator* const usual_;
    std::mutex mutex_;
    Ranges free_, used_;
    char* top_ =
        reinterpret_cast<char*>(uintptr_t(1) << 45);  // only a hint: far from other mappings, it has room to grow
};

}  // namespace dpaot
