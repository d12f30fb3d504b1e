#include "reading.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "outline.h"

namespace dpaot::native {
namespace {

constexpr size_t cached_tiles = 160;              // about as many stay in the first cache
constexpr size_t most_entries = size_t(1) << 30;  // of all arrays together, however often the file names one

const char* const curve_names[] = {"detach",   "exp",  "log",     "sqrt",  "rsqrt", "reciprocal",
                                   "sin",      "tanh", "sigmoid", "silu",  "silut", "gelu",
                                   "softplus", "relu", "clamp",   "floor", "step"};
static_assert(std::size(curve_names) == size_t(lanes::Curve::count));

// Gaps keep rows that are a round number apart from competing for the same sets of the cache.
int32_t skewed(int32_t row) { return row + row / 64 * 2; }

template <class Real>
class Reader {
public:
    Reader(const NamedArrays& arrays, const ModelInfo& info, const lanes::Kernels<Real>& kernels, Plan<Real>& plan)
        : arrays_(arrays), info_(info), kernels_(kernels), plan_(plan), lanes_(kernels.lanes) {}

    void read(const Json& text) {
        n_singles_ = std::max(count_of_rows(text["singles"], arrays_), 1);
        // The row of ones comes first, and the spare row follows the single ones.
        plan_.first_tile = spare_ = int32_t(round_up<size_t>(size_t(skewed(n_singles_)), tile_slots)) * lanes_;
        plan_.workspace_size = after_spare_ = spare_ + int32_t(widest_span) * tile_slots * lanes_;
        for (const Json& stage : text["stages"].items()) {
            std::vector<Step<Real>>& steps = plan_.stages.emplace_back();
            for (const Json& step : stage.items())
                steps.push_back(read_step(step));
        }
    }

private:
    using Offsets = Array<int32_t>;

    Step<Real> read_step(const Json& entry) {
        Step<Real> step;
        step.loop = loop_ = read_domain(entry["loop"], plan_);
        n_tiles_ = count_of_rows(entry["tiles"], arrays_);
        step.span = span_of(entry);
        tile_stride_ = int32_t(step.span) * tile_slots * lanes_;
        plan_.workspace_size = std::max(plan_.workspace_size, after_spare_ + n_tiles_ * tile_stride_);
        const auto read_part = [&](const char* name, Form form, std::vector<Instruction<Real>>& part) {
            form_ = form;
            for (const Json& instruction : entry[name].items())
                part.push_back(read_instruction(instruction));
        };
        read_part("before", Form::singles, step.before);
        read_part("body", loop_.is_centers() ? Form::singles : Form::tiles, step.body);
        read_part("after", Form::singles, step.after);
        require(loop_.is_pairs() || (step.before.empty() && step.after.empty()), "only pairs have first edges");
        if (loop_.is_pairs()) plan_.costly_list = loop_.list();
        return step;
    }

    // With few rows, a tile is too little work for the cost of an instruction.
    size_t span_of(const Json& step) const {
        for (const Json& instruction : step["body"].items()) {
            const std::string& name = instruction["do"].string();
            const bool has_nets = name == "linear" && extent(instruction["weights"], 0) != 1;
            if (!loop_.is_pairs() || name == "product" || name == "lookup" || has_nets) return 1;
        }
        return loop_.is_pairs() ? std::clamp<size_t>(cached_tiles / size_t(n_tiles_ + 1), 1, widest_span) : 1;
    }

    Instruction<Real> read_instruction(const Json& entry) {
        const std::string& name = entry["do"].string();
        if (name == "sum") return read_sum(entry);
        if (name == "load") return read_store_access(entry, StoreAccess::load);
        if (name == "store") return read_store_access(entry, StoreAccess::store);
        require(form_ == Form::tiles || loop_.is_centers(), "an instruction stands outside its loop");
        if (name == "accumulate") return read_store_access(entry, StoreAccess::accumulate);
        if (name == "product") return read_product(entry);
        if (name == "linear") return read_linear(entry);
        if (name == "function") return read_function(entry);
        if (name == "lookup") return read_lookup(entry);
        if (name == "maximum") return read_maximum(entry);
        if (name == "slot product") return read_slot_product(entry);
        require(!loop_.is_pairs(), "pairs have no atoms or columns of their own");
        if (name == "input" || name == "output") return read_driver_access(entry, name == "output");
        if (name == (loop_.is_centers() ? "collect" : "gather")) return read_table_access(entry, false);
        if (name == (loop_.is_centers() ? "share" : "scatter")) return read_table_access(entry, true);
        throw Malformed("its native program has the unknown instruction ", name);
    }

    // Arrays

    int extent(const Json& name, size_t axis) const { return arrays_.extent(name.string(), axis); }

    void count_entries(size_t count) {
        n_entries_ += count;
        require(n_entries_ <= most_entries, "the arrays are too large");
    }

    template <class T>
    Array<T> get(const Json& name, std::initializer_list<int> shape) {
        Array<T> values = arrays_.get<T>(name.string(), shape);
        count_entries(values.size());
        return values;
    }

    Offsets indices(const Json& name, std::initializer_list<int> shape, size_t limit) {
        Offsets values = get<int32_t>(name, shape);
        for (const int32_t value : values)
            require(value >= 0 && size_t(value) < limit, "an index is out of range");
        return values;
    }

    // Single rows count from 0 up, and tiles from -1 down.
    Offsets rows(const Json& name, std::initializer_list<int> shape) {
        Offsets values = get<int32_t>(name, shape);
        for (int32_t& row : values) {
            require(row < n_singles_ && row >= (form_ == Form::tiles ? -n_tiles_ : 0), "a row is out of range");
            row = row >= 0 ? skewed(row) * lanes_ : after_spare_ + (-1 - row) * tile_stride_;
        }
        return values;
    }

    // Whether they are tiles. They must all be alike.
    bool are_tiles(const Offsets& offsets) const {
        const auto is_tile = [&](int32_t offset) { return offset >= plan_.first_tile; };
        const auto n_tiles = size_t(std::count_if(offsets.begin(), offsets.end(), is_tile));
        require(!offsets.empty() && (n_tiles == 0 || n_tiles == offsets.size()), "rows are missing, or of two kinds");
        return n_tiles > 0;
    }

    // Those of the loop: tiles, or single rows outside of one.
    Offsets own_rows(const Json& name, std::initializer_list<int> shape) {
        Offsets offsets = rows(name, shape);
        require(are_tiles(offsets) == (form_ == Form::tiles), "a row is of the wrong kind");
        return offsets;
    }

    // Row 0 is the constant 1.
    Offsets written(Offsets offsets) const {
        require(std::find(offsets.begin(), offsets.end(), 0) == offsets.end(), "the row of ones is overwritten");
        return offsets;
    }

    Form form_of_results(const Offsets& out) const {
        return form_ == Form::tiles && !are_tiles(out) ? Form::over_slots : form_;
    }

    const int32_t* keep(Offsets offsets) { return plan_.integers.emplace_back(std::move(offsets)).data(); }

    // Each line of `width` offsets is filled up with the spare row.
    Offsets padded(const Offsets& offsets, size_t width, size_t padded_width) {
        count_entries(offsets.size() / width * padded_width);
        Offsets result(offsets.size() / width * padded_width, spare_);
        for (size_t k = 0; k < offsets.size(); ++k)
            result[k / width * padded_width + k % width] = offsets[k];
        return result;
    }

    // Arithmetic

    lanes::Sum<Real> read_sum(const Json& entry) {
        const int count = extent(entry["out"], 0), n_terms = extent(entry["a"], 0);
        Offsets out = written(rows(entry["out"], {count}));
        Offsets counts = indices(entry["counts"], {count, 2}, size_t(n_terms) + 1);
        int64_t total = 0;
        for (const int32_t each : counts)
            total += each;
        require(total == n_terms, "a sum has the wrong number of terms");

        const Offsets a = rows(entry["a"], {n_terms}), b = rows(entry["b"], {n_terms});
        const Array<Real> factors = get<Real>(entry["factors"], {n_terms});
        Array<lanes::Term<Real>>& terms = plan_.terms.emplace_back();
        terms.reserve(a.size());
        for (size_t k = 0; k < a.size(); ++k)
            terms.push_back({a[k], b[k], factors[k]});
        const Form form = form_of_results(out);
        const bool is_uniform = count > 0 && std::equal(counts.begin() + 2, counts.end(), counts.begin());
        return {form, count, keep(std::move(out)), keep(std::move(counts)), terms.data(), is_uniform};
    }

    lanes::Product<Real> read_product(const Json& entry) {
        const int height = extent(entry["a"], 0), width = extent(entry["b"], 0), depth = extent(entry["a"], 1);
        Offsets out = written(rows(entry["out"], {height, width}));
        Offsets a = rows(entry["a"], {height, depth}), b = rows(entry["b"], {width, depth});
        are_tiles(a);
        are_tiles(b);
        const Form form = form_of_results(out);
        const auto factor = Real(entry["factor"].number());
        return {form, height, width, depth, keep(std::move(out)), keep(std::move(a)), keep(std::move(b)), factor};
    }

    Instruction<Real> read_linear(const Json& entry) {
        const int groups = extent(entry["in"], 0), depth = extent(entry["in"], 1), width = extent(entry["out"], 1);
        const int nets = extent(entry["weights"], 0);
        require(nets > 0, "a linear map has no weights");
        const auto panel = size_t(form_ == Form::tiles ? kernels_.tile_panel : kernels_.single_panel);
        const size_t padded_width = round_up(size_t(width), panel);
        const int32_t* in = keep(own_rows(entry["in"], {groups, depth}));
        const int32_t* out =
            keep(padded(written(own_rows(entry["out"], {groups, width})), size_t(width), padded_width));

        const Real*& weights = packed_[{entry["weights"].string(), entry["bias"].string(), panel, depth, width}];
        if (!weights)
            weights = pack(get<Real>(entry["weights"], {nets, depth, width}), get<Real>(entry["bias"], {width}),
                           size_t(depth), panel);
        const int n_addends = extent(entry["addends"], 0);
        const int32_t* addends =
            keep(in_panels(rows(entry["addends"], {n_addends, groups, width}), size_t(groups), size_t(width), panel));
        const int panels = int(padded_width / panel);
        const lanes::Linear<Real> linear{form_, groups, depth, width, panels, out, in, weights, n_addends, addends};
        if (nets == 1) return linear;
        plan_.chooses_nets = true;
        return ChosenLinear<Real>{linear, own_rows(entry["net"], {1})[0], nets, padded_width * size_t(1 + depth)};
    }

    // [addends, groups, width] -> [groups, panels, addends, panel]. The last of a line also fills its spare places.
    Offsets in_panels(const Offsets& addends, size_t groups, size_t width, size_t panel) {
        const size_t size = groups * width;
        for (auto each = addends.begin(); each != addends.end(); each += ptrdiff_t(size))
            are_tiles({each, each + ptrdiff_t(size)});
        count_entries(addends.size() / width * round_up(width, panel));
        Offsets result;
        for (size_t line = 0; line < size; line += width)
            for (size_t first = 0; first < width; first += panel)
                for (size_t start = line; start < addends.size(); start += size)
                    for (size_t n = first; n < first + panel; ++n)
                        result.push_back(addends[start + std::min(n, width - 1)]);
        return result;
    }

    const Real* pack(const Array<Real>& weights, const Array<Real>& bias, size_t depth, size_t panel) {
        const size_t width = bias.size(), nets = weights.size() / depth / width;
        const size_t size = nets * round_up(width, panel) * (1 + depth);
        count_entries(size);
        Array<Real>& packed = plan_.numbers.emplace_back();
        packed.reserve(size);
        for (size_t net = 0; net < nets; ++net)
            for (size_t first = 0; first < width; first += panel)
                for (size_t k = 0; k <= depth; ++k) {
                    const Real* line = k ? weights.data() + (net * depth + k - 1) * width : bias.data();
                    for (size_t n = first; n < first + panel; ++n)
                        packed.push_back(n < width ? line[n] : 0);
                }
        return packed.data();
    }

    lanes::Function<Real> read_function(const Json& entry) {
        const auto curve =
            std::find(std::begin(curve_names), std::end(curve_names), entry["name"].string()) - curve_names;
        const auto& parameters = entry["parameters"].items();
        const int count = extent(entry["in"], 0), n_results = extent(entry["out"], 0);
        require(curve < int(lanes::Curve::count) && parameters.size() == 2 && n_results <= 2, "a function is unknown");
        const int32_t* out = keep(written(own_rows(entry["out"], {n_results, count})));
        const int32_t* in = keep(own_rows(entry["in"], {count}));
        const auto first = Real(parameters[0].number()), second = Real(parameters[1].number());
        return {form_, lanes::Curve(curve), first, second, count, out, n_results == 2 ? out + count : nullptr, in};
    }

    lanes::Maximum read_maximum(const Json& entry) {
        const int count = extent(entry["in"], 0);
        Offsets out = written(rows(entry["out"], {count}));
        require(form_of_results(out) == Form::over_slots, "a maximum is not over slots");
        return {count, keep(std::move(out)), keep(own_rows(entry["in"], {count}))};
    }

    Lookup<Real> read_lookup(const Json& entry) {
        const int length = extent(entry["table"], 0), width = extent(entry["out"], 0);
        require(length > 0, "a table is empty");
        const size_t padded_width = round_up(size_t(width), size_t(lanes_));
        const int32_t* out = keep(padded(written(own_rows(entry["out"], {width})), size_t(width), padded_width));
        const Real*& table = packed_[{entry["table"].string(), "", 0, length, width}];
        if (!table) {
            Array<Real>& values = plan_.numbers.emplace_back(get<Real>(entry["table"], {length, width}));
            values.resize(values.size() + size_t(lanes_));  // a line is read in whole vectors
            table = values.data();
        }
        return {{form_, int(padded_width), out}, own_rows(entry["index"], {1})[0], table, length, size_t(width)};
    }

    SlotProduct read_slot_product(const Json& entry) {
        SlotProduct product;
        const std::string& result = entry["result"].string();
        require(loop_.is_centers() && (result == "P" || result == "A" || result == "B"), "a product is misplaced");
        product.result = result[0];
        product.list = position_in(entry["list"], plan_.lists.size());
        product.heads = extent(entry["A"]["columns"], 0);
        product.channels = extent(entry["A"]["columns"], 1);
        require(product.heads > 0 && product.channels > 0, "a product is empty");
        const auto factor = [&](const Json& given, bool is_of_pairs, std::initializer_list<int> shape) {
            SlotProduct::Factor found{position_in(given["place"], plan_.stores.size()), {}};
            const Store& store = plan_.stores[found.place];
            require(store.domain.code == int(2 * product.list + 1 + is_of_pairs), "a product has the wrong store");
            for (const int32_t column : indices(given["columns"], shape, store.rows))
                found.offsets.push_back(column * tile_slots * lanes_);
            return found;
        };
        product.p = factor(entry["P"], true, {product.heads});
        product.a = factor(entry["A"], false, {product.heads, product.channels});
        product.b = factor(entry["B"], false, {product.heads, product.channels});
        return product;
    }

    // Transfers

    StoreAccess read_store_access(const Json& entry, decltype(StoreAccess::kind) kind) {
        const size_t place = position_in(entry["place"], plan_.stores.size());
        const Store& store = plan_.stores[place];
        const bool is_own = store.domain.code == loop_.code && (loop_.is_centers() || form_ == Form::tiles);
        const bool is_of_an_edge = loop_.is_pairs() && store.domain.code == loop_.code - 1;
        if (kind == StoreAccess::load) {
            require(is_own || is_of_an_edge || (loop_.is_edges() && store.domain.is_edges()),
                    "a load has the wrong store");
        } else if (kind == StoreAccess::store) {
            require(is_own || (is_of_an_edge && form_ == Form::singles), "a result has the wrong store");
        } else {
            require(is_of_an_edge, "a sum has the wrong store");
        }
        const int count = extent(entry["rows"], 0);
        Offsets own = own_rows(entry["rows"], {count}), offsets = indices(entry["columns"], {count}, store.rows);
        for (int32_t& offset : offsets)
            offset *= store.domain.is_centers() ? lanes_ : tile_slots * lanes_;
        return {kind,
                place,
                {form_, count, keep(kind == StoreAccess::load ? written(own) : own), keep(offsets),
                 store.rows * tile_slots * size_t(lanes_)}};
    }

    TableAccess read_table_access(const Json& entry, bool writes) {
        const size_t place = position_in(entry["place"], plan_.tables.size());
        Table& table = plan_.tables[place];
        const int stage = int(plan_.stages.size()) - 1;
        if (writes) {
            require(table.written_in < 0, "a table is written twice");
            table.written_in = stage;
            table.is_sum = form_ == Form::tiles;
        } else {
            require(table.written_in >= 0 && table.written_in < stage, "a table is read too early");
        }
        table.last_read_in = stage;

        const int count = extent(entry["rows"], 0);
        const Offsets own = own_rows(entry["rows"], {count}), columns = indices(entry["columns"], {count}, table.width);
        require(!writes || size_t(count) == table.width, "a table is written in part");
        if (!writes) written(own);
        count_entries(table.stride);
        const size_t padded_width = round_up(table.width, size_t(lanes_));
        Offsets by_column(padded_width, spare_);
        for (size_t k = 0; k < own.size(); ++k)
            by_column[size_t(columns[k])] = own[k];
        return {writes, place, {form_, int(padded_width), keep(std::move(by_column))}};
    }

    DriverAccess read_driver_access(const Json& entry, bool writes) {
        const size_t of_center = writes ? plan_.output_width : size_t(1 + info_.n_parameters());
        const size_t of_edge = !writes ? edge_columns : info_.output("energy") ? 3 : 0;
        const int count = extent(entry["rows"], 0);
        const Offsets own = own_rows(entry["rows"], {count});
        const int32_t* columns = keep(indices(entry["columns"], {count}, loop_.is_centers() ? of_center : of_edge));
        return {writes, count, keep(writes ? own : written(own)), columns};
    }

    const NamedArrays& arrays_;
    const ModelInfo& info_;
    const lanes::Kernels<Real>& kernels_;
    Plan<Real>& plan_;
    const int32_t lanes_;
    int n_singles_ = 0, n_tiles_ = 0;
    int32_t after_spare_ = 0, tile_stride_ = 0;
    int32_t spare_ = 0;  // a tile that takes the results that are only padding
    size_t n_entries_ = 0;
    std::map<std::tuple<std::string, std::string, size_t, int, int>, const Real*> packed_;

    // Where the reader is.
    Domain loop_;
    Form form_ = Form::singles;
};

}  // namespace

template <class Real>
void read_plan(const Json& text, const NamedArrays& arrays, const ModelInfo& info, const lanes::Kernels<Real>& kernels,
               Plan<Real>& plan) {
    plan.lanes = size_t(kernels.lanes);
    read_outline(text, arrays, info, plan);
    Reader<Real>(arrays, info, kernels, plan).read(text);
    share_buffers(plan);
}

template void read_plan(const Json&, const NamedArrays&, const ModelInfo&, const lanes::Kernels<float>&, Plan<float>&);
template void read_plan(const Json&, const NamedArrays&, const ModelInfo&, const lanes::Kernels<double>&,
                        Plan<double>&);

}  // namespace dpaot::native
