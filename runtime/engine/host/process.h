// Starts the helper processes that locate libtorch and convert models.
#pragma once

#include <string>
#include <vector>

namespace dpaot {

// The Python that has dpaot: the one given, or else $DPAOT_PYTHON, or else python3.
std::string python_program(const char* given);

// Runs a command without a shell and returns the last line it printed. If it fails, that line is thrown.
std::string last_line_of(const std::vector<std::string>& command);

}  // namespace dpaot
