/* The game's own simulator, for the example page to play against. */

#include "platform.h"

int32_t rule_step(int64_t table);

EXPORTED int32_t step(uintptr_t table) { return rule_step((int64_t)table); }
