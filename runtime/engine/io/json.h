// Reads JSON. Every accessor throws Malformed when the value is of another kind.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace dpaot {

class Json {
public:
    static Json parse(std::string_view source);

    bool is_null() const { return kind_ == Kind::null; }
    bool has(const std::string& key) const { return keys_.count(key) != 0; }
    const Json& operator[](const std::string& key) const;
    const std::vector<Json>& items() const;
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

}  // namespace dpaot
