#include "json.h"

#include <cmath>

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
            do v.items_.push_back(value(depth + 1));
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

    // Follows the opening quote. Artefacts hold UTF-8, so \u only ever escapes control characters.
    std::string string() {
        constexpr std::string_view escapes = "\"\\/bfnrt", meanings = "\"\\/\b\f\n\r\t", hex = "0123456789abcdef";
        std::string result;
        for (char c = take(); c != '"'; c = take()) {
            if (c != '\\') {
                result += c;
            } else if (c = take(); c == 'u') {
                size_t code = 0;
                for (int i = 0; i < 4; ++i) {
                    const size_t digit = hex.find(char(take() | 0x20));
                    if (digit == hex.npos) fail();
                    code = 16 * code + digit;
                }
                result += code < 0x80 ? char(code) : '?';
            } else {
                if (escapes.find(c) == escapes.npos) fail();
                result += meanings[escapes.find(c)];
            }
        }
        return result;
    }
};

Json Json::parse(std::string_view source) { return JsonParser(source).document(); }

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
