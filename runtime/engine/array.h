// Aligned storage.
#pragma once

#include <cstddef>
#include <new>
#include <vector>

namespace dpaot {

template <class T>
struct CacheLineAllocator {
    using value_type = T;
    CacheLineAllocator() = default;
    template <class U>
    CacheLineAllocator(const CacheLineAllocator<U>&) {}
    T* allocate(size_t n) { return static_cast<T*>(::operator new(n * sizeof(T), std::align_val_t(64))); }
    void deallocate(T* p, size_t) { ::operator delete(p, std::align_val_t(64)); }
    bool operator==(const CacheLineAllocator&) const { return true; }
    bool operator!=(const CacheLineAllocator&) const { return false; }
};

template <class T>
using Array = std::vector<T, CacheLineAllocator<T>>;

template <class T>
constexpr T round_up(T value, T step) {
    return (value + step - 1) / step * step;
}

template <class T>
void grow(Array<T>& array, size_t size) {
    if (array.size() < size) array.resize(size + size / 4);
}

}  // namespace dpaot
