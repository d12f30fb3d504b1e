// Reads and writes JSON. Every accessor throws Malformed when the value is of another kind.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace dpaot {

class Json {
public:
    Json() = default;  // null
    Json(bool value) : kind_(Kind::boolean), number_(value) {}
    Json(double value) : kind_(Kind::number), number_(value) {}
    Json(int value) : Json(double(value)) {}
    Json(std::string value) : kind_(Kind::string), string_(std::move(value)) {}
    Json(const char* value) : Json(std::string(value)) {}
    Json(std::initializer_list<std::pair<std::string, Json>> entries);

    template <class Values>
    static Json list_of(const Values& values) {
        Json list;
        list.kind_ = Kind::array;
        for (const auto& value : values)
            list.items_.push_back(Json(value));
        return list;
    }

    static Json parse(std::string_view source);
    std::string dump() const;
    void set(const std::string& key, Json value);

    bool is_null() const { return kind_ == Kind::null; }
    bool has(const std::string& key) const { return keys_.count(key) != 0; }
    const Json& operator[](const std::string& key) const;
    std::vector<std::string> keys() const;
    const std::vector<Json>& items() const;
    std::vector<std::string> strings() const;
    const std::string& string() const;
    bool boolean() const;
    double number() const;
    int64_t integer(int64_t lowest, int64_t highest) const;

private:
    enum class Kind { null, boolean, number, string, array, object };
    friend class JsonParser;
    void expect(Kind kind, const char* name) const;

    Kind kind_ = Kind::null;
    double number_ = 0;
    std::string string_;
    std::vector<Json> items_;
    std::map<std::string, size_t> keys_;  // positions in items_
};

inline bool is_given(const Json& entry, const std::string& key) { return entry.has(key) && !entry[key].is_null(); }

inline std::string string_or_empty(const Json& entry, const std::string& key) {
    return is_given(entry, key) ? entry[key].string() : "";
}

}  // namespace dpaot
