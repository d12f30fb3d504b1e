// Reads the outline of a native program: its lists, stores and tables. The checks also serve its instructions.
#pragma once

#include "../../io/model_info.h"
#include "../../io/named_arrays.h"
#include "plan.h"

namespace dpaot::native {

void require(bool holds, const char* what);
int count_of_rows(const Json& number, const NamedArrays& arrays);
size_t position_in(const Json& number, size_t count);
Domain read_domain(const Json& code, const Outline& outline);

void read_outline(const Json& text, const NamedArrays& arrays, const ModelInfo& info, Outline& outline);
// Once the instructions have said when each table is in use.
void share_buffers(Outline& outline);

}  // namespace dpaot::native
