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

// Runs `body`, and turns a Malformed into an error that names the file.
template <class Body>
auto blaming(const std::string& path, Body body) {
    try {
        return body();
    } catch (const Malformed& fault) {
        throw Error(DPAOT_BAD_FILE, path, " is damaged: ", fault.what(), ". Copy or export it again");
    }
}

class Warnings {
public:
    void once(const std::string& topic, std::string message) {
        if (seen_.insert(topic).second) pending_.push_back(std::move(message));
    }

    // Each line is a warning. Two that differ only in their figures are of one topic.
    void once_each(const std::string& lines) {
        std::istringstream stream(lines);
        for (std::string line; std::getline(stream, line);) {
            std::string topic;
            for (const char letter : line)
                if (letter != '.' && (letter < '0' || letter > '9')) topic += letter;
            if (!line.empty()) once(topic, line);
        }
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
