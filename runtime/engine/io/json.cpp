#include "json.h"

#include <charconv>
#include <cmath>
#include <iomanip>

#include "../error.h"

namespace dpaot {

class JsonParser {
public:
    explicit JsonParser(std::string_view source) : rest_(source) {}

    Json document() {
        Json result = value(0);
        skip_space();
        if (!rest_.empty()) fail();
        return result;
    }

private:
    static constexpr int max_depth = 64;
    std::string_view rest_;

    [[noreturn]] static void fail() { throw Malformed("its JSON is not valid"); }

    void skip_space() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }

    char take() {
        if (rest_.empty()) fail();
        const char c = rest_.front();
        rest_.remove_prefix(1);
        return c;
    }

    bool accept(std::string_view token) {
        skip_space();
        if (rest_.substr(0, token.size()) != token) return false;
        rest_.remove_prefix(token.size());
        return true;
    }

    void require(std::string_view token) {
        if (!accept(token)) fail();
    }

    Json value(int depth) {
        if (depth > max_depth) fail();
        Json v;
        if (accept("{")) {
            v.kind_ = Json::Kind::object;
            if (accept("}")) return v;
            do {
                require("\"");
                v.keys_[string()] = v.items_.size();
                require(":");
                v.items_.push_back(value(depth + 1));
            } while (accept(","));
            require("}");
        } else if (accept("[")) {
            v.kind_ = Json::Kind::array;
            if (accept("]")) return v;
            do
                v.items_.push_back(value(depth + 1));
            while (accept(","));
            require("]");
        } else if (accept("\"")) {
            v.kind_ = Json::Kind::string;
            v.string_ = string();
        } else if (accept("true")) {
            v.kind_ = Json::Kind::boolean;
            v.number_ = 1;
        } else if (accept("false")) {
            v.kind_ = Json::Kind::boolean;
        } else if (!accept("null")) {
            v.kind_ = Json::Kind::number;
            v.number_ = number();
        }
        return v;
    }

    double number() {
        const size_t length = std::min(rest_.find_first_not_of("+-.0123456789eE"), rest_.size());
        std::istringstream in{std::string(rest_.substr(0, length))};
        in.imbue(std::locale::classic());  // the host program may have set a decimal comma
        double result;
        if (!(in >> result) || !in.eof()) fail();
        rest_.remove_prefix(length);
        return result;
    }

    // Follows the opening quote.
    std::string string() {
        constexpr std::string_view escapes = "\"\\/bfnrt", meanings = "\"\\/\b\f\n\r\t";
        std::string result;
        for (char c = take(); c != '"'; c = take()) {
            if (c != '\\') {
                result += c;
            } else if (c = take(); c == 'u') {
                result += utf8(code_point());
            } else {
                if (escapes.find(c) == escapes.npos) fail();
                result += meanings[escapes.find(c)];
            }
        }
        return result;
    }

    // Follows \u. A character beyond U+FFFF is written as two escapes, a high and a low surrogate.
    uint32_t code_point() {
        const uint32_t high = code_unit();
        if (high < 0xD800 || high > 0xDFFF) return high;
        if (high > 0xDBFF || take() != '\\' || take() != 'u') fail();
        const uint32_t low = code_unit();
        if (low < 0xDC00 || low > 0xDFFF) fail();
        return 0x10000 + ((high - 0xD800) << 10) + (low - 0xDC00);
    }

    uint32_t code_unit() {
        const char digits[4] = {take(), take(), take(), take()};
        uint32_t unit = 0;
        if (std::from_chars(digits, digits + 4, unit, 16).ptr != digits + 4) fail();
        return unit;
    }

    static std::string utf8(uint32_t code) {
        if (code < 0x80) return std::string(1, char(code));
        const int n_following = code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
        constexpr uint32_t first_byte[] = {0, 0xC0, 0xE0, 0xF0};
        std::string bytes(1, char(first_byte[n_following] | code >> 6 * n_following));
        for (int k = n_following - 1; k >= 0; --k)
            bytes += char(0x80 | (code >> 6 * k & 0x3F));
        return bytes;
    }
};

Json Json::parse(std::string_view source) { return JsonParser(source).document(); }

Json::Json(std::initializer_list<std::pair<std::string, Json>> entries) : kind_(Kind::object) {
    for (const auto& [key, value] : entries)
        set(key, value);
}

void Json::set(const std::string& key, Json value) {
    expect(Kind::object, "a section");
    keys_[key] = items_.size();
    items_.push_back(std::move(value));
}

std::string Json::dump() const {
    std::string entries;
    switch (kind_) {
        case Kind::null:
            return "null";
        case Kind::boolean:
            return number_ ? "true" : "false";
        case Kind::number:
            return text(std::setprecision(17), number_);
        case Kind::string:
            for (const char c : string_) {
                const bool is_plain = uint8_t(c) >= ' ' && c != '"' && c != '\\';
                entries +=
                    is_plain ? std::string(1, c) : text("\\u", std::hex, std::setw(4), std::setfill('0'), int(c));
            }
            return '"' + entries + '"';
        case Kind::array:
            for (const Json& item : items_)
                entries += (entries.empty() ? "" : ",") + item.dump();
            return '[' + entries + ']';
        case Kind::object:
            break;
    }
    for (const auto& [key, position] : keys_)
        entries += (entries.empty() ? "" : ",") + Json(key).dump() + ':' + items_[position].dump();
    return '{' + entries + '}';
}

std::vector<std::string> Json::keys() const {
    expect(Kind::object, "a section");
    std::vector<std::string> names;
    for (const auto& entry : keys_)
        names.push_back(entry.first);
    return names;
}

std::vector<std::string> Json::strings() const {
    std::vector<std::string> values;
    for (const Json& item : items())
        values.push_back(item.string());
    return values;
}

void Json::expect(Kind kind, const char* name) const {
    if (kind_ != kind) throw Malformed("an entry is not ", name);
}

const Json& Json::operator[](const std::string& key) const {
    const auto found = keys_.find(key);
    if (found == keys_.end()) throw Malformed("the entry '", key, "' is missing");
    return items_[found->second];
}

const std::vector<Json>& Json::items() const {
    expect(Kind::array, "a list");
    return items_;
}

const std::string& Json::string() const {
    expect(Kind::string, "a string");
    return string_;
}

bool Json::boolean() const {
    expect(Kind::boolean, "true or false");
    return number_ != 0;
}

double Json::number() const {
    expect(Kind::number, "a number");
    return number_;
}

int64_t Json::integer(int64_t lowest, int64_t highest) const {
    const double value = number();
    if (value != std::floor(value) || value < double(lowest) || value > double(highest))
        throw Malformed("the number ", value, " is not an integer from ", lowest, " to ", highest);
    return int64_t(value);
}

}  // namespace dpaot
