// The named arrays of a safetensors file.
#pragma once

#include <cmath>
#include <cstring>
#include <string>
#include <type_traits>

#include "../array.h"
#include "../error.h"
#include "json.h"

namespace dpaot {

class NamedArrays {
public:
    explicit NamedArrays(std::string bytes) : bytes_(std::move(bytes)) {
        uint64_t length = 0;
        if (bytes_.size() >= 8) std::memcpy(&length, bytes_.data(), 8);
        if (bytes_.size() < 8 || length > bytes_.size() - 8) throw Malformed("its tables are cut short");
        header_ = Json::parse(std::string_view(bytes_).substr(8, length));
        start_ = 8 + length;
    }

    size_t n_bytes() const { return bytes_.size(); }
    bool has(const std::string& name) const { return header_.has(name); }

    int extent(const std::string& name, size_t axis) const {
        const auto& shape = header_[name]["shape"].items();
        if (axis >= shape.size()) throw Malformed("the array ", name, " has too few axes");
        return int(shape[axis].integer(0, 1 << 24));
    }

    // The array converted to T, which must have exactly this shape and finite values.
    template <class T>
    Array<T> get(const std::string& name, std::initializer_list<int> shape) const {
        const Json& entry = header_[name];
        bool matches = entry["shape"].items().size() == shape.size();
        double count = 1;
        size_t axis = 0;
        for (const int size : shape) {
            matches = matches && extent(name, axis++) == size;
            count *= size;
        }
        if (!matches) throw Malformed("the array ", name, " has the wrong shape");
        const std::string& dtype = entry["dtype"].string();
        if constexpr (std::is_integral_v<T>) {
            if (dtype == "I32") return convert<int32_t, T>(name, count);
        } else {
            if (dtype == "F32") return convert<float, T>(name, count);
            if (dtype == "F64") return convert<double, T>(name, count);
        }
        throw Malformed("the array ", name, " has the wrong type");
    }

private:
    template <class Stored, class T>
    Array<T> convert(const std::string& name, double count) const {
        const auto& range = header_[name]["data_offsets"].items();
        const auto available = int64_t(bytes_.size() - start_);
        const int64_t first = range.size() == 2 ? range[0].integer(0, available) : -1;
        if (first < 0 || double(range[1].integer(0, available) - first) != count * sizeof(Stored))
            throw Malformed("the array ", name, " has the wrong size");
        Array<T> values(static_cast<size_t>(count));
        for (size_t i = 0; i < values.size(); ++i) {
            Stored value;
            std::memcpy(&value, bytes_.data() + start_ + first + i * sizeof value, sizeof value);
            if (!std::isfinite(double(value))) throw Malformed("the array ", name, " is not finite");
            values[i] = T(value);
        }
        return values;
    }

    std::string bytes_;
    Json header_;
    size_t start_ = 0;
};

}  // namespace dpaot
