// No exception leaves the library: each becomes a status and a message.
#pragma once

#include <new>

#include "../error.h"

namespace dpaot {

inline thread_local std::string last_error;

template <class Body>
dpaot_status guarded(Body body) {
    try {
        body();
        return DPAOT_OK;
    } catch (const Error& error) {
        last_error = error.what();
        return error.status;
    } catch (const std::bad_alloc&) {
        last_error = "out of memory; use fewer atoms for each process";
    } catch (const std::exception& error) {
        last_error = error.what();
    }
    return DPAOT_FAILED;
}

}  // namespace dpaot
