// Errors and warnings on their way to the C interface.
#pragma once

#include <deque>
#include <locale>
#include <set>
#include <sstream>
#include <stdexcept>
#include <string>

#include "../include/dpaot.h"

namespace dpaot {

template <class... Parts>
std::string text(const Parts&... parts) {
    std::ostringstream out;
    out.imbue(std::locale::classic());
    (out << ... << parts);
    return out.str();
}

struct Error : std::runtime_error {
    template <class... Parts>
    explicit Error(dpaot_status status, const Parts&... parts) : std::runtime_error(text(parts...)), status(status) {}
    dpaot_status status;
};

// A file breaks its format. Whoever knows the file's name adds it, and the remedy.
struct Malformed : std::runtime_error {
    template <class... Parts>
    explicit Malformed(const char* first, const Parts&... parts) : std::runtime_error(text(first, parts...)) {}
};

class Warnings {
public:
    void once(const std::string& topic, std::string message) {
        if (seen_.insert(topic).second) pending_.push_back(std::move(message));
    }

    const char* next() {
        if (pending_.empty()) return nullptr;
        current_ = std::move(pending_.front());
        pending_.pop_front();
        return current_.c_str();
    }

private:
    std::set<std::string> seen_;
    std::deque<std::string> pending_;
    std::string current_;
};

}  // namespace dpaot
