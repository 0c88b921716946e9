// What every WGSL kernel is compiled with. It is core WGSL, so Vulkan and Metal run the same text.
//
//     struct scale_parameters { count: u32, factor: f32 }
//
//     @group(0) @binding(0) var<storage, read_write> values: array<f32>;
//     @group(1) @binding(0) var<uniform> parameters: scale_parameters;
//
//     @compute @workgroup_size(THREADS)
//     fn scale(at: invocation) {
//         let i = group_index(at) * THREADS + at.thread;
//         if i < parameters.count {
//             values[first_byte(0) / 4 + i] *= parameters.factor;
//         }
//     }
//
// Memories
//   Memory m of a launch is binding m of group 0. Bindings m + 16 and m + 32 are the same bytes, to
//   be seen as other types: array<vec4u> for 16-byte loads, say, or array<atomic<u32>>. Only those
//   that are declared are bound.
//   A binding must start on a multiple of the device's alignment, which is one of 16. So the memory
//   starts first_byte(m) into it. It ends on the next multiple of 16 after the memory.
//   A memory with a handle and no size reaches as far as the buffer or the largest binding does.
//   One with no handle is absent: its byte_count is 0, and what is stored in it is lost.
//   Memories may share a buffer. WebGPU then allows no mix of `read` and `read_write`, so every
//   binding is made `read_write`, however it is declared.
//   Stores are of whole words. Where two threads of a launch own parts of a word, they need atomics.
//   Launches never run at once.
// Parameters
//   The bytes of the launch's struct are binding 0 of group 1, a uniform. A 64-bit field is a vec2u,
//   low word first. In a uniform, arrays have elements of 16 bytes and inner structs start on them.
// Mesa's software driver
//   It silently ends a thread's loops after 65,535 turns in all. A workgroup's atomics may not start
//   as zero there, whatever WGSL promises.

struct invocation {
    @builtin(workgroup_id) grid_place: vec3u, // For group_index.
    @builtin(local_invocation_index) thread: u32,
}

// The host's twin is in src/single/backend/webgpu/launch.c.
struct instep_dispatch {
    first_bytes: array<vec4u, 4>,
    byte_counts: array<vec4u, 4>,
    first_group: u32,
    row_groups: u32, // A side of the grid has at most 65,535 groups.
    group_count: u32,
}

@group(1) @binding(1) var<uniform> instep_this_dispatch: instep_dispatch;

// From 0 to group_count() - 1. No group runs that the launch did not ask for.
fn group_index(at: invocation) -> u32 {
    let row_start = at.grid_place.y * instep_this_dispatch.row_groups;
    return instep_this_dispatch.first_group + row_start + at.grid_place.x;
}

fn group_count() -> u32 {
    return instep_this_dispatch.group_count;
}

fn first_byte(memory: u32) -> u32 {
    return instep_this_dispatch.first_bytes[memory / 4][memory % 4];
}

fn byte_count(memory: u32) -> u32 {
    return instep_this_dispatch.byte_counts[memory / 4][memory % 4];
}
