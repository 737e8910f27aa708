#pragma once
#include "../call.h"

#define MAX_HOOKS 768

extern Hook hooks[MAX_HOOKS];
extern Function *const thunks[MAX_HOOKS];
