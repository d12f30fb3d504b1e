// Moves the rows of a message-passing model between owners and ghosts, through LAMMPS's own communication.
#pragma once

#include <algorithm>
#include <cstring>
#include <functional>

namespace dpaot_lammps {

// Rows of numbers for each atom, on their way between owners and ghosts.
class GhostRows {
public:
    std::function<void(bool forward)> communicate;  // has LAMMPS call the four functions below

    template <class Real>
    void exchange(bool forward, Real* rows, int width) {
        rows_ = reinterpret_cast<char*>(rows);
        size_ = size_t(width) * sizeof(Real);
        add_ = add<Real>;
        communicate(forward);
    }

    int pack_owners(int n, const int* atoms, double* buffer) const {
        for (int k = 0; k < n; ++k)
            std::memcpy(in(buffer, k), row(atoms[k]), size_);
        return length(n);
    }
    void set_ghosts(int n, int first, double* buffer) { std::copy(in(buffer, 0), in(buffer, n), row(first)); }

    int pack_ghosts(int n, int first, double* buffer) const {
        std::copy(row(first), row(first + n), in(buffer, 0));
        return length(n);
    }
    void add_to_owners(int n, const int* atoms, double* buffer) {
        for (int k = 0; k < n; ++k)
            add_(in(buffer, k), row(atoms[k]), size_);
    }

private:
    template <class Real>
    static void add(const char* from, char* to, size_t size) {
        for (size_t at = 0; at < size; at += sizeof(Real)) {
            Real term;
            std::memcpy(&term, from + at, sizeof term);
            *reinterpret_cast<Real*>(to + at) += term;
        }
    }

    // LAMMPS moves doubles, of which each may hold two floats.
    int length(int n_rows) const { return int((size_t(n_rows) * size_ + sizeof(double) - 1) / sizeof(double)); }
    char* in(double* buffer, int k) const { return reinterpret_cast<char*>(buffer) + size_t(k) * size_; }
    char* row(int atom) const { return rows_ + size_t(atom) * size_; }

    char* rows_ = nullptr;
    size_t size_ = 0;  // of a row, in bytes
    void (*add_)(const char* from, char* to, size_t size) = nullptr;
};

// Gives a Pair or a Compute the hooks by which LAMMPS moves `rows`.
template <class Style>
class Communicating : public Style {
public:
    template <class... Arguments>
    explicit Communicating(Arguments... arguments) : Style(arguments...) {
        // LAMMPS makes room for the widest rows that the style has declared, and takes narrower ones too.
        rows.communicate = [this](bool forward) {
            forward ? this->comm->forward_comm(this) : this->comm->reverse_comm(this);
        };
    }
    int pack_forward_comm(int n, int* atoms, double* buffer, int, int*) override {
        return rows.pack_owners(n, atoms, buffer);
    }
    void unpack_forward_comm(int n, int first, double* buffer) override { rows.set_ghosts(n, first, buffer); }
    int pack_reverse_comm(int n, int first, double* buffer) override { return rows.pack_ghosts(n, first, buffer); }
    void unpack_reverse_comm(int n, int* atoms, double* buffer) override { rows.add_to_owners(n, atoms, buffer); }

protected:
    GhostRows rows;
};

}  // namespace dpaot_lammps
