// The scenarios that the tests run.
//
// CUDA and OpenCL compile a kernel for each combination of rule, state and formats, which takes
// up to a second. So scenarios can be held to a few dozen combinations.
#pragma once

#include "optimizer/scenario.h"

typedef enum repertoire { FEW_KERNELS, ANY_KERNELS } repertoire;

// A value of shard_ranks that makes several groups, if the ranks are even in number and above two.
int32_t scenario_group_size(int ranks, int turn);

// Consecutive seeds go through the stages, and through the rules, in turn.
scenario scenario_draw(int seed, int ranks, repertoire range);

// One optimizer with a group and a tensor for every rule, in fp32 or fp64. Each tensor has a bucket
// to itself, and is cut among three ranks or more.
scenario scenario_of_every_rule(int ranks, tuning options, instep_dtype dtype);

// The same with clipping, in formats that round stochastically. Each rule has one of them, and
// the next one in the next turn.
enum { NARROW_TURNS = 6 };
scenario scenario_of_every_rule_narrowed(int ranks, int turn);
