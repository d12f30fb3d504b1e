// Runs the steps of one stage on one block of centres. Each thread has its own.
#pragma once

#include <algorithm>

#include "state.h"

namespace dpaot::native {

template <class Real>
class Worker {
public:
    Worker(const Plan<Real>& plan, const lanes::Kernels<Real>& kernels, State<Real>& state)
        : plan_(plan),
          kernels_(kernels),
          state_(state),
          lanes_(plan.lanes),
          tile_size_(tile_slots * lanes_),
          rows_(size_t(plan.workspace_size)),
          stores_(plan.stores.size()),
          postponed_(plan.n_buffers) {
        std::fill_n(rows_.begin(), lanes_, Real(1));
        work_ = {rows_.data(), plan.first_tile, 1, nullptr, false, &upcoming_};
    }

    // If it `postpones`, nothing is added to the lines of neighbours before `commit`.
    void run(size_t stage, size_t block, bool postpones) {
        postpones_ = postpones;
        enter(block);
        size_t n_tiles = 0;
        for (const Step<Real>& step : plan_.stages[stage])
            if (step.loop.is_edges()) n_tiles = std::max(n_tiles, block_->n_tiles(step.loop.list()));
        arrange_inputs(n_tiles);
        for (const Step<Real>& step : plan_.stages[stage]) {
            loop_ = step.loop;
            work_.span = 1;
            if (loop_.is_centers()) execute(step.body);
            if (loop_.is_edges()) loop_over_edges(step);
            if (loop_.is_pairs()) loop_over_pairs(step);
        }
    }

    // It adds in the same order as `run` would have.
    void commit() {
        for (const auto& [table, list] : waiting_) {
            const Real* line = postponed_[table->buffer].data();
            for (size_t at = 0; at < block_->n_tiles(list) * tile_size_; ++at, line += table->stride) {
                if (!masks_[list][at]) continue;
                Real* sum = state_.line(*table, size_t(state_.edges.neighbor[edges_[at]]));
                for (size_t column = 0; column < table->width; ++column)
                    sum[column] += line[column];
            }
        }
        waiting_.clear();
    }

private:
    static constexpr size_t most_places = tile_slots * lanes::most_lanes;

    void enter(size_t number) {
        block_ = &state_.blocks.blocks[number];
        edges_ = state_.blocks.edge.data() + block_->first_slot * lanes_;
        waiting_.clear();
        scratch_.reserve(size_of_stores(plan_, *block_, false));
        Real *kept = state_.kept.data() + state_.kept_starts[number], *scratch = scratch_.data();
        for (size_t k = 0; k < stores_.size(); ++k) {
            Real*& next = plan_.stores[k].is_kept ? kept : scratch;
            stores_[k] = next;
            next += store_size(plan_.stores[k], *block_, lanes_);
        }

        const ListBits* lists = state_.blocks.lists.data() + block_->first_slot * lanes_;
        for (size_t list = 0; list < plan_.lists.size(); ++list) {
            Array<Mask<Real>>& mask = masks_[list];
            mask.resize(block_->n_tiles(list) * tile_size_);
            for (size_t at = 0; at < mask.size(); ++at)
                mask[at] = -Mask<Real>(lists[at] >> list & 1);
            n_full_slots_[list] = size_t(std::find(mask.begin(), mask.end(), 0) - mask.begin()) / lanes_;
        }
    }

    // [tiles, edge_columns, slots, lanes]
    void arrange_inputs(size_t n_tiles) {
        const EdgeArrays& edges = state_.edges;
        inputs_.assign(n_tiles * edge_columns * tile_size_, 1);
        for (size_t slot = 0; slot < n_tiles * tile_slots; ++slot) {
            Real* to = inputs_.data() + slot / tile_slots * edge_columns * tile_size_ + slot % tile_slots * lanes_;
            for (size_t lane = 0; lane < lanes_; ++lane, ++to) {
                const int64_t edge = edges_[slot * lanes_ + lane];
                if (edge < 0) continue;
                for (size_t a = 0; a < 3; ++a)
                    to[a * tile_size_] = Real(edges.vec[3 * size_t(edge) + a]);
                to[3 * tile_size_] = Real(edges.types[edges.neighbor[edge]]);
                to[4 * tile_size_] = Real(slot);
            }
        }
    }

    void loop_over_edges(const Step<Real>& step) {
        const size_t list = loop_.list();
        for (tile_ = 0; tile_ < block_->n_tiles(list); ++tile_) {
            work_.mask = masks_[list].data() + tile_ * tile_size_;
            work_.is_full = (tile_ + 1) * tile_slots <= n_full_slots_[list];
            execute_tile(step);
        }
    }

    void loop_over_pairs(const Step<Real>& step) {
        const size_t list = loop_.list();
        Mask<Real> both[widest_span * most_places];
        for (first_ = 0; first_ < block_->n_slots[list]; ++first_) {
            execute(step.before);
            const bool is_first_full = first_ < n_full_slots_[list];
            const Mask<Real>* of_first = masks_[list].data() + first_ * lanes_;
            for (tile_ = 0; tile_ < block_->n_tiles(list); tile_ += step.span) {
                const size_t span = std::min(step.span, block_->n_tiles(list) - tile_);
                work_.span = int(span);
                work_.mask = masks_[list].data() + tile_ * tile_size_;
                work_.is_full = is_first_full && (tile_ + span) * tile_slots <= n_full_slots_[list];
                if (!is_first_full) {
                    for (size_t start = 0; start < span * tile_size_; start += lanes_)
                        for (size_t lane = 0; lane < lanes_; ++lane)
                            both[start + lane] = work_.mask[start + lane] & of_first[lane];
                    work_.mask = both;
                }
                execute_tile(step);
            }
            execute(step.after);
        }
    }

    // What the tile before the last one expected has been used by now.
    void execute_tile(const Step<Real>& step) {
        const size_t n_before = upcoming_.n_added;
        execute(step.body);
        upcoming_.n_fetched = std::max(upcoming_.n_fetched, n_before);
    }

    void execute(const std::vector<Instruction<Real>>& instructions) {
        for (const Instruction<Real>& instruction : instructions)
            std::visit([this](const auto& each) { execute(each); }, instruction);
    }

    void execute(const lanes::Sum<Real>& op) { kernels_.sum(op, work_); }
    void execute(const lanes::Product<Real>& op) { kernels_.product(op, work_); }
    void execute(const lanes::Linear<Real>& op) { kernels_.linear(op, work_, nullptr); }
    void execute(const lanes::Function<Real>& op) { kernels_.function(op, work_); }
    void execute(const lanes::Maximum& op) { kernels_.maximum(op, work_); }

    // A place is a lane, or a lane in a slot of the current tile.
    size_t n_places() const { return loop_.is_centers() ? lanes_ : tile_size_; }
    bool counts(size_t place) const { return loop_.is_centers() ? place < block_->n_centers : work_.mask[place] != 0; }
    size_t edge_at(size_t place) const { return size_t(edges_[tile_ * tile_size_ + place]); }

    // What a row holds there, as an index below `length`. Spare places may hold anything.
    size_t index_at(int32_t row, size_t place, int length) const {
        const Real value = work_.rows[size_t(row) + place];
        return value >= 0 && value < Real(length) ? size_t(value) : 0;
    }

    // Each net that some place has chosen runs on all of them. Sorting by type keeps their number small.
    void execute(const ChosenLinear<Real>& op) {
        constexpr size_t done = SIZE_MAX;
        size_t nets[most_places];
        for (size_t place = 0; place < n_places(); ++place)
            nets[place] = counts(place) ? index_at(op.choice, place, op.nets) : done;
        Mask<Real> chosen[most_places];
        for (size_t next = 0; next < n_places(); ++next) {
            const size_t net = nets[next];
            if (net == done) continue;
            for (size_t place = 0; place < n_places(); ++place) {
                chosen[place] = -Mask<Real>(nets[place] == net);
                if (chosen[place]) nets[place] = done;
            }
            lanes::Linear<Real> linear = op.first;
            linear.weights += net * op.stride;
            kernels_.linear(linear, work_, next ? chosen : nullptr);
        }
    }

    void execute(const Lookup<Real>& op) {
        const Real* lines[most_places];
        for (size_t place = 0; place < n_places(); ++place)
            lines[place] = op.table + index_at(op.index, place, op.length) * op.width;
        kernels_.read_lines(op.columns, work_.rows, lines);
    }

    void expect(const Real* start, size_t count) {
        for (size_t done = 0; done < count; done += lanes::Upcoming::bytes / sizeof(Real))
            upcoming_.addresses[upcoming_.n_added++ % lanes::Upcoming::capacity] = start + done;
    }

    void execute(const StoreAccess& op) {
        const Store& store = plan_.stores[op.place];
        Real* at = stores_[op.place];
        const Mask<Real>* mask = nullptr;
        if (!store.domain.is_centers()) {
            const size_t list = store.domain.list(), stride = op.copy.stride;
            if (op.copy.form == Form::singles) {
                at += first_ / tile_slots * stride + first_ % tile_slots * lanes_;
            } else if (tile_ < block_->n_tiles(list)) {
                at += ((store.domain.is_pairs() ? first_ * block_->n_tiles(list) : 0) + tile_) * stride;
                // Rows of edges stay in the cache while their pairs are visited.
                const bool has_next = store.domain.is_pairs() ? first_ + 1 < block_->n_slots[list] : false;
                if (store.domain.code == loop_.code && work_.span == 1 &&
                    (has_next || tile_ + 1 < block_->n_tiles(list))) {
                    for (int n = 0; n < op.copy.count; ++n)
                        expect(at + stride + op.copy.offsets[n], tile_size_);
                }
                if (list != loop_.list()) mask = masks_[list].data() + tile_ * tile_size_;
            } else {  // the store is of a shorter list
                for (int n = 0; n < op.copy.count; ++n)
                    std::fill_n(work_.rows + op.copy.rows[n], tile_size_, Real(0));
                return;
            }
        }
        if (op.kind == StoreAccess::load) kernels_.load(op.copy, work_, at, mask);
        if (op.kind == StoreAccess::store) kernels_.store(op.copy, work_, at);
        if (op.kind == StoreAccess::accumulate) kernels_.accumulate(op.copy, work_, at, first_ == 0);
    }

    void execute(const TableAccess& op) {
        const Table& table = plan_.tables[op.place];
        const bool adds = op.writes && table.is_sum;
        Real* lines[most_places];
        if (adds && postpones_) {
            Buffer<Real>& buffer = postponed_[table.buffer];
            buffer.reserve(block_->n_tiles(loop_.list()) * tile_size_ * table.stride);
            if (tile_ == 0) waiting_.emplace_back(&table, loop_.list());
            for (size_t place = 0; place < tile_size_; ++place)
                lines[place] = buffer.data() + (tile_ * tile_size_ + place) * table.stride;
            return kernels_.write_lines(op.columns, work_.rows, lines, false);
        }
        spare_line_.resize(std::max(spare_line_.size(), table.stride));
        for (size_t place = 0; place < n_places(); ++place) {
            lines[place] = spare_line_.data();
            if (!counts(place)) continue;
            const int64_t atom = loop_.is_centers() ? block_->centers[place] : state_.edges.neighbor[edge_at(place)];
            lines[place] = state_.line(table, size_t(atom));
        }
        if (loop_.is_edges() && tile_ + 1 < block_->n_tiles(loop_.list())) {
            for (size_t place = tile_size_; place < 2 * tile_size_; ++place)
                if (counts(place))
                    expect(state_.line(table, size_t(state_.edges.neighbor[edge_at(place)])), table.width);
        }
        if (op.writes) return kernels_.write_lines(op.columns, work_.rows, lines, adds);
        kernels_.read_lines(op.columns, work_.rows, lines);
    }

    void execute(const DriverAccess& op) {
        for (int n = 0; n < op.count; ++n) {
            Real* row = work_.rows + op.rows[n];
            const auto column = size_t(op.columns[n]);
            if (op.writes) {
                write_output(row, column);
            } else {
                read_input(row, column);
            }
        }
    }

    void read_input(Real* row, size_t column) const {
        const EdgeArrays& edges = state_.edges;
        if (loop_.is_centers()) {
            for (size_t lane = 0; lane < lanes_; ++lane) {
                const auto center = size_t(block_->centers[lane]);
                const double* parameters = edges.parameters + center * size_t(edges.n_parameters);
                row[lane] = column ? Real(parameters[column - 1]) : Real(edges.types[center]);
            }
            return;
        }
        std::copy_n(inputs_.data() + (tile_ * edge_columns + column) * tile_size_, tile_size_, row);
    }

    void write_output(const Real* row, size_t column) const {
        if (loop_.is_centers()) {
            for (size_t lane = 0; lane < block_->n_centers; ++lane)
                state_.outputs[size_t(block_->centers[lane]) * plan_.output_width + column] += double(row[lane]);
            return;
        }
        for (size_t place = 0; place < tile_size_; ++place)
            if (work_.mask[place]) state_.gradient[3 * edge_at(place) + column] += double(row[place]);
    }

    void execute(const SlotProduct& op) {
        const size_t n_slots = block_->n_slots[op.list], n_channels = size_t(op.channels);
        if (!n_slots) return;
        // Where each slot lies in the stores of P, A and B, and where each first edge lies in that of P.
        slot_offsets_.resize(4 * n_slots);
        int64_t *in_p = slot_offsets_.data(), *in_a = in_p + n_slots, *in_b = in_a + n_slots, *firsts = in_b + n_slots;
        for (size_t slot = 0; slot < n_slots; ++slot) {
            const auto offset = [&](const SlotProduct::Factor& factor, size_t tile, size_t within) {
                return int64_t(tile * plan_.stores[factor.place].rows * tile_size_ + within * lanes_);
            };
            in_p[slot] = offset(op.p, slot / tile_slots, slot % tile_slots);
            in_a[slot] = offset(op.a, slot / tile_slots, slot % tile_slots);
            in_b[slot] = offset(op.b, slot / tile_slots, slot % tile_slots);
            firsts[slot] = offset(op.p, slot * block_->n_tiles(op.list), 0);
        }
        packed_.reserve((std::max(n_slots, n_channels) + lanes::spare_rows) * std::max(n_slots, n_channels) * lanes_);

        const auto transposed = [](lanes::Matrix<Real> x) { return lanes::Matrix<Real>{x.start, x.across, x.down}; };
        const int slots = int(n_slots), channels = op.channels;
        const Mask<Real>* mask = masks_[op.list].data();
        for (size_t head = 0; head < size_t(op.heads); ++head) {
            const lanes::Matrix<Real> p{stores_[op.p.place] + op.p.offsets[head], firsts, in_p};
            const lanes::Matrix<Real> a{stores_[op.a.place], in_a, op.a.offsets.data() + head * n_channels};
            const lanes::Matrix<Real> b{stores_[op.b.place], in_b, op.b.offsets.data() + head * n_channels};
            Real* packed = packed_.data();
            if (op.result == 'P') kernels_.stored_product({slots, slots, channels, p, a, b, nullptr, packed});
            if (op.result == 'A') kernels_.stored_product({slots, channels, slots, a, p, transposed(b), mask, packed});
            if (op.result == 'B')
                kernels_.stored_product({slots, channels, slots, b, transposed(p), transposed(a), mask, packed});
        }
    }

    const Plan<Real>& plan_;
    const lanes::Kernels<Real>& kernels_;
    State<Real>& state_;
    const size_t lanes_, tile_size_;

    Array<Real> rows_, inputs_, spare_line_;
    Buffer<Real> scratch_, packed_;
    std::vector<int64_t> slot_offsets_;

    // The block.
    const Block* block_ = nullptr;
    const int32_t* edges_ = nullptr;  // by slot and lane
    std::vector<Real*> stores_;
    std::array<Array<Mask<Real>>, most_lists> masks_;
    std::array<size_t, most_lists> n_full_slots_{};  // the first ones, in which every lane has an edge

    // Where the loop is.
    Domain loop_;
    size_t first_ = 0, tile_ = 0;
    lanes::Workspace<Real> work_;
    lanes::Upcoming upcoming_;

    // The terms for neighbours, by slot and lane, that wait for `commit`.
    bool postpones_ = false;
    std::vector<Buffer<Real>> postponed_;
    std::vector<std::pair<const Table*, size_t>> waiting_;  // with the list that wrote them
};

}  // namespace dpaot::native
