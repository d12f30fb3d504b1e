// What Python asks the engine, so as not to know it a second time.
#pragma once

#include "../io/json.h"

namespace dpaot {

// `question["about"]` names the topic, and the other entries are its arguments.
Json answer_to(const Json& question);

}  // namespace dpaot
