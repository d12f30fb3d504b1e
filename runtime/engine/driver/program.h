// A program: from edges to what the model gives for each centre. The driver does all the rest.
#pragma once

#include <string>

#include "../error.h"
#include "arrays.h"

namespace dpaot {

// A fault inside a program, in the words of the library that runs it.
struct ProgramFailure : Error {
    explicit ProgramFailure(const char* cause) : Error(DPAOT_FAILED, "the program failed in libtorch: ", cause) {}
};

class Program {
public:
    virtual ~Program() = default;

    // Returns the rows of each output that the model itself computes. For an energy it also returns dU/dvec as
    // `gradient`, with the `center`, `neighbor` and `vec` of the edges that it kept. On a GPU it returns the
    // `forces` and `atom_virial` of all atoms in their place.
    virtual Returned run(const EdgeArrays& edges, HaloHook halo) = 0;
    virtual std::string target() const = 0;
    virtual void release_memory() {}
};

// Null if there is none.
inline const NamedArray* find_array(const Returned& returned, const std::string& name) {
    for (int64_t k = 0; k < returned.count; ++k)
        if (name == returned.arrays[k].name) return &returned.arrays[k];
    return nullptr;
}

inline const NamedArray& array_named(const Returned& returned, const std::string& name) {
    if (const NamedArray* array = find_array(returned, name)) return *array;
    throw Error(DPAOT_FAILED, "the program did not return ", name, "; export the model again");
}

// The array of that name, which must have at least `size` entries.
template <class T = double>
const T* values_of(const Returned& returned, const std::string& name, size_t size) {
    const NamedArray& array = array_named(returned, name);
    if (size_t(array.size) < size)
        throw Error(DPAOT_FAILED, "the program returned too little of ", name, "; export the model again");
    return static_cast<const T*>(array.values);
}

}  // namespace dpaot
