#include "process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "../error.h"

extern char** environ;

namespace dpaot {

std::string python_program(const char* given) {
    const char* name = given ? given : std::getenv("DPAOT_PYTHON");
    return name && *name ? name : "python3";
}

std::string last_line_of(const std::vector<std::string>& command) {
    std::vector<char*> arguments;
    for (const std::string& word : command)
        arguments.push_back(const_cast<char*>(word.c_str()));
    arguments.push_back(nullptr);
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) throw Error(DPAOT_UNAVAILABLE, "cannot make a pipe: ", std::strerror(errno));

    // posix_spawn, because some MPI transports do not survive a fork.
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    pid_t child;
    const int refusal = posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);

    std::string output;
    char buffer[4096];
    for (ssize_t count; (count = read(ends[0], buffer, sizeof buffer)) != 0;) {
        if (count > 0)
            output.append(buffer, size_t(count));
        else if (errno != EINTR)
            break;
    }
    close(ends[0]);
    if (refusal) throw Error(DPAOT_UNAVAILABLE, "cannot run ", command[0], ": ", std::strerror(refusal));
    int status = 0;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
    }

    output.erase(output.find_last_not_of('\n') + 1);
    output.erase(0, output.rfind('\n') + 1);
    if (status != 0)
        throw Error(DPAOT_UNAVAILABLE,
                    output.empty()
                        ? text(command[0], " failed, and must have dpaot installed; name another in DPAOT_PYTHON")
                        : output);
    return output;
}

}  // namespace dpaot
