// XXH3, with the widest vectors that the CPU has if libxxhash can choose. The values are the same.
#pragma once

#ifdef INSTEP_XXH_DISPATCH
#include <xxh_x86dispatch.h>
#else
#include <xxhash.h>
#endif
