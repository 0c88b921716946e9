// instep: the optimizer of a distributed training job.
//
// This header brings in everything that needs no vendor's types. <instep/mpi.h>, <instep/cuda.h>,
// <instep/opencl.h> and <instep/webgpu.h> have the rest.
//
// Unless a call says otherwise:
// - It returns a status, and instep_error_message() then names the cause. A refused call leaves its
//   object as it was. After a device, transport or time-out error, only the calls that free,
//   destroy or abort work.
// - It queues its work on the device's stream and returns. A call marked "Blocks" waits for that
//   stream. A call marked "Collective" is made by every rank, in the same order.
// - It keeps no pointer to its arguments. Inputs come before outputs.
// - A world and all that is made from it may be used from any thread, but from one at a time.
//   Streams are the exception: see <instep/stream.h>.
//
// A struct that starts with `size` may grow in later versions. Set `size` to the struct's sizeof,
// and leave a field zero to get its default.
#ifndef INSTEP_INSTEP_H
#define INSTEP_INSTEP_H

#include <instep/buffer.h>
#include <instep/checkpoint.h>
#include <instep/closure.h>
#include <instep/collectives.h>
#include <instep/device.h>
#include <instep/files.h>
#include <instep/graph.h>
#include <instep/health.h>
#include <instep/kernel.h>
#include <instep/memory.h>
#include <instep/ops.h>
#include <instep/optimizer.h>
#include <instep/plan.h>
#include <instep/preemption.h>
#include <instep/profiler.h>
#include <instep/reduced.h>
#include <instep/rule.h>
#include <instep/schedule.h>
#include <instep/scheduler.h>
#include <instep/sparse.h>
#include <instep/state.h>
#include <instep/status.h>
#include <instep/stream.h>
#include <instep/tensor.h>
#include <instep/topology.h>
#include <instep/tuner.h>
#include <instep/units.h>
#include <instep/world.h>

#endif
