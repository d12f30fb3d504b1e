#include "outline.h"

#include <algorithm>

namespace dpaot::native {
namespace {

constexpr size_t most_rows = 1 << 21;  // of the workspace or a store, so that offsets fit 32 bits

ListRule read_list(const Json& list, size_t number, const NamedArrays& arrays, int n_types) {
    ListRule rule;
    rule.parent = position_in(list["parent"], std::max<size_t>(number, 1));
    rule.reach = list["reach"].number();
    for (const Json& places : list["cap"].items())
        rule.cap.push_back(int(places.integer(0, 1 << 20)));
    require(rule.cap.size() <= 1 || rule.cap.size() == size_t(n_types), "a cap does not fit the types");
    rule.total_cap = int(list["total_cap"].integer(0, 1 << 30));
    rule.cap_key = list["cap_key"].string();
    rule.excluded = arrays.get<int32_t>(list["excluded"].string(), {n_types, n_types});
    return rule;
}

}  // namespace

void require(bool holds, const char* what) {
    if (!holds) throw Malformed("in its native program, ", what);
}

// Each row is named in some array, so a small file cannot ask for much memory.
int count_of_rows(const Json& number, const NamedArrays& arrays) {
    return int(number.integer(0, int64_t(std::min(most_rows, arrays.n_bytes() / 4))));
}

size_t position_in(const Json& number, size_t count) { return size_t(number.integer(0, int64_t(count) - 1)); }

Domain read_domain(const Json& code, const Outline& outline) {
    return {int(position_in(code, 2 * outline.lists.size() + 1))};
}

void read_outline(const Json& text, const NamedArrays& arrays, const ModelInfo& info, Outline& outline) {
    const int n_types = info.n_types();
    const auto& lists = text["lists"].items();
    require(!lists.empty() && lists.size() <= most_lists, "there are no lists, or too many");
    for (const Json& list : lists)
        outline.lists.push_back(read_list(list, outline.lists.size(), arrays, n_types));
    for (const Json& store : text["stores"].items())
        outline.stores.push_back({read_domain(store["domain"], outline), store["kept"].boolean(),
                                  size_t(count_of_rows(store["rows"], arrays))});
    require(outline.stores.size() <= 4 * most_lists + 2, "there are too many stores");
    for (const Json& entry : text["tables"].items()) {
        const auto width = size_t(count_of_rows(entry, arrays));
        // With an odd number of cache lines, the lines of a table do not compete for the same sets of the cache.
        outline.tables.push_back(
            {width, (round_up<size_t>(width, lanes::most_lanes) / lanes::most_lanes | 1) * lanes::most_lanes});
    }
    require(outline.tables.empty() || info.halo_width > 0, "atoms pass messages, but the model declares none");
    for (const Quantity& output : info.outputs)
        outline.output_width += output.is_returned() ? size_t(output.width) : 0;
    outline.offsets = arrays.get<double>(text["offsets"].string(), {n_types, int(outline.output_width)});
}

// Tables of one width take turns in a buffer. They are listed in the order of their stages.
void share_buffers(Outline& outline) {
    std::vector<const Table*> last_users;
    for (Table& table : outline.tables) {
        require(table.written_in >= 0, "a table is never written");
        const auto is_free = [&](const Table* other) {
            return other->stride == table.stride && other->last_read_in < table.written_in;
        };
        table.buffer = size_t(std::find_if(last_users.begin(), last_users.end(), is_free) - last_users.begin());
        last_users.resize(std::max(last_users.size(), table.buffer + 1));
        last_users[table.buffer] = &table;
    }
    outline.n_buffers = last_users.size();
}

}  // namespace dpaot::native
