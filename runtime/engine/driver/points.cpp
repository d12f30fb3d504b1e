#include "points.h"

#include "assembly.h"

namespace dpaot {

double reach_per_moment(const ModelInfo& info) {
    if (!info.partners) return 0;
    const std::vector<double>& scales = info.partners->scales;
    return (info.halo_width ? 2 : 1) * *std::max_element(scales.begin(), scales.end());
}

Points::Points(const ModelInfo& info, const dpaot_atoms& atoms, const double* const* inputs,
               ExchangeFloats exchange_floats)
    : atoms_(atoms),
      n_(size_t(atoms.count)),
      partners_(*info.partners),
      exchange_floats_(exchange_floats),
      points_(atoms) {
    if (atoms.count > INT32_MAX / 2) throw Error(DPAOT_BAD_INPUT, "the atoms are too many for one process");
    place(info, inputs[info.inputs.size() - 1]);
    extend_inputs(info, inputs);
    if (atoms.list) extend_list(*atoms.list);
}

void Points::place(const ModelInfo& info, const double* spins) {
    if (n_ && !spins) throw missing(info.inputs.back());
    types_.assign(2 * n_, -1);
    shifts_.assign(3 * n_, 0.0);
    positions_.resize(6 * n_);
    for (size_t i = 0; i < n_; ++i) {
        const int32_t type = types_[i] = atoms_.types[i];
        const double scale = type < 0 ? 0 : partners_.scales[size_t(type)];
        if (scale > 0 || (type >= 0 && partners_.has_placeholders)) types_[n_ + i] = info.n_types() + type;
        for (size_t k = 3 * i; k < 3 * i + 3; ++k) {
            if (scale > 0) shifts_[k] = scale * spins[k];
            if (!(std::abs(shifts_[k]) < max_cutoff))
                throw Error(DPAOT_BAD_INPUT, "spin of atom ", atoms_.ids ? atoms_.ids[i] : int32_t(i),
                            " is not finite, or far too long; give it in Bohr magnetons");
            positions_[k] = atoms_.positions[k];
            positions_[3 * n_ + k] = atoms_.positions[k] + shifts_[k];
        }
    }
    points_.count = int32_t(2 * n_);
    points_.types = types_.data();
    points_.positions = positions_.data();
    if (!atoms_.ids) return;
    ids_.assign(atoms_.ids, atoms_.ids + n_);
    for (size_t i = 0; i < n_; ++i)
        ids_.push_back(~atoms_.ids[i]);
    points_.ids = ids_.data();
}

// Partners have zeros.
void Points::extend_inputs(const ModelInfo& info, const double* const* inputs) {
    input_arrays_.assign(inputs, inputs + info.inputs.size() - 1);
    input_rows_.resize(input_arrays_.size());
    for (size_t k = 0; k < input_arrays_.size(); ++k) {
        if (!info.inputs[k].per_atom || !inputs[k]) continue;
        const size_t width = size_t(info.inputs[k].width);
        input_rows_[k].resize(2 * n_ * width);
        const size_t n_centers = atoms_.list ? size_t(atoms_.list->n_centers) : n_;  // the only rows that may be read
        for (size_t c = 0; c < n_centers; ++c) {
            const size_t i = atoms_.list ? size_t(atoms_.list->centers[c]) : c;
            std::copy_n(inputs[k] + i * width, width, &input_rows_[k][i * width]);
        }
        input_arrays_[k] = input_rows_[k].data();
    }
}

void Points::extend_list(const dpaot_neighbors& list) {
    centers_.assign(list.centers, list.centers + list.n_centers);
    for (int32_t k = 0; k < list.n_centers; ++k)
        centers_.push_back(int32_t(n_) + list.centers[k]);
    list_.n_centers = int32_t(centers_.size());
    list_.centers = centers_.data();
    list_.revision = list.revision;
    if (list.counts) extend_rows(list);
    if (list.exchange) extend_exchange(*list.exchange);
    points_.list = &list_;
}

// An atom and its partner share their entries: [the partner, the others, the atom]. Each leaves out itself.
void Points::extend_rows(const dpaot_neighbors& list) {
    size_t size = 0;
    for (int32_t k = 0; k < list.n_centers; ++k)
        size += 2 * size_t(list.counts[list.centers[k]]) + 2;
    entries_.resize(size);
    counts_.assign(2 * n_, 0);
    rows_.assign(2 * n_, nullptr);

    const System system{atoms_, list};
    int32_t* next = entries_.data();
    for (int32_t k = 0; k < list.n_centers; ++k) {
        const size_t i = size_t(list.centers[k]);
        const int32_t* first = next;
        *next++ = int32_t(n_ + i);
        for (int32_t e = 0; e < list.counts[i]; ++e) {
            const int32_t j = list.neighbors[i][e] & ~list.flag_bits;
            if (uint32_t(j) >= n_) system.refuse_index(j);
            *next++ = j;
            if (types_[n_ + size_t(j)] >= 0) *next++ = int32_t(n_) + j;
        }
        counts_[i] = counts_[n_ + i] = int32_t(next - first);
        rows_[i] = first;
        rows_[n_ + i] = first + 1;
        *next++ = int32_t(i);
    }
    list_.counts = counts_.data();
    list_.neighbors = rows_.data();
}

// The caller moves the rows of the atoms, and then those of the partners as if they were the atoms'.
void Points::extend_exchange(const dpaot_exchange& exchange) {
    static constexpr auto in_halves = [](void* self, auto direction, double* rows, int32_t width) {
        const Points& points = *static_cast<Points*>(self);
        const dpaot_exchange& own = *points.atoms_.list->exchange;
        for (const size_t first : {size_t(0), points.n_})
            (own.*direction)(own.context, rows + first * size_t(width), width);
    };
    exchange_.context = this;
    if (exchange.forward)
        exchange_.forward = [](void* self, double* rows, int32_t width) {
            in_halves(self, &dpaot_exchange::forward, rows, width);
        };
    if (exchange.reverse)
        exchange_.reverse = [](void* self, double* rows, int32_t width) {
            in_halves(self, &dpaot_exchange::reverse, rows, width);
        };
    list_.exchange = &exchange_;
}

ExchangeFloats Points::exchange_floats() const {
    if (!exchange_floats_) return nullptr;
    return [](void* self, bool forward, float* rows, int32_t width) {
        const Points& points = *static_cast<Points*>(self);
        for (const size_t first : {size_t(0), points.n_})
            points.exchange_floats_(points.atoms_.list->exchange->context, forward, rows + first * size_t(width),
                                    width);
    };
}

System Points::marked(System system, bool passes_messages) {
    system.first_partner_type = int32_t(partners_.scales.size());
    if (passes_messages) return system;
    std::vector<int32_t> real;
    const int32_t* centers = system.list.centers;
    std::copy_if(centers, centers + system.list.n_centers, std::back_inserter(real),
                 [&](int32_t i) { return size_t(i) < n_; });
    real_centers_ = std::move(real);
    system.list.n_centers = int32_t(real_centers_.size());
    system.list.centers = real_centers_.data();
    return system;
}

double* const* Points::outputs_for(const ModelInfo& info, double* const* wanted) {
    Outputs& outputs = outputs_.emplace_back();
    outputs.wanted.assign(wanted, wanted + info.outputs.size());
    outputs.rows.resize(info.outputs.size() - 1);
    for (size_t k = 0; k < outputs.rows.size(); ++k) {
        const bool is_needed = wanted[k] || info.outputs[k].name == "forces";
        if (is_needed) outputs.rows[k].resize(info.outputs[k].size(2 * n_));
        outputs.arrays.push_back(is_needed ? outputs.rows[k].data() : nullptr);
    }
    return outputs.arrays.data();
}

void Points::fold(const ModelInfo& info, size_t model) const {
    const Outputs& outputs = outputs_[model];
    for (size_t k = 0; k < outputs.rows.size(); ++k) {
        if (!outputs.wanted[k]) continue;
        const std::vector<double>& rows = outputs.rows[k];
        const size_t size = info.outputs[k].size(n_);
        for (size_t a = 0; a < size; ++a)
            outputs.wanted[k][a] = rows[a] + (info.outputs[k].per_atom ? rows[size + a] : 0);
    }

    const double* on_partners = outputs.rows[info.position_of_output("forces")].data() + 3 * n_;
    double* const magnetic = outputs.wanted[info.position_of_output("force_mag")];
    double* const virial = outputs.wanted[info.position_of_output("virial")];
    double* const atom_virial = outputs.wanted[info.position_of_output("atom_virial")];
    for (size_t i = 0; i < n_; ++i) {
        const double *force = on_partners + 3 * i, *shift = &shifts_[3 * i];
        const double scale = types_[i] < 0 ? 0 : partners_.scales[size_t(types_[i])];
        for (size_t a = 0; magnetic && a < 3; ++a)
            magnetic[3 * i + a] = scale * force[a];
        // A strain leaves the spins as they are.
        if (virial) add_virial(virial, force, shift);
        if (atom_virial) add_virial(atom_virial + 9 * i, force, shift);
    }
}

}  // namespace dpaot
