target_sources(instep_objects PRIVATE
    memory.c
    backend/backend.c backend/compile_log.c backend/cpu.c
    backend/custom_gpu.c backend/device_names.c backend/line_marks.c backend/nvml.c
    runtime/copy_list.c runtime/device.c runtime/device_memory.c runtime/devices.c runtime/divide.c
    runtime/fill.c runtime/holdings.c runtime/interop.c runtime/kernel.c
    runtime/kernel_text.c runtime/stamps.c runtime/stopwatch.c
    runtime/wgsl_text.c)
if(INSTEP_HAS_CUDA)
    target_sources(instep_objects PRIVATE
        backend/cuda.c backend/cuda_driver.c backend/cuda_graph.c backend/nvrtc_compiler.c)
endif()
if(INSTEP_HAS_OPENCL)
    target_sources(instep_objects PRIVATE
        backend/opencl.c backend/opencl_devices.c backend/opencl_loader.c
        backend/opencl_programs.c)
endif()
if(INSTEP_HAS_WEBGPU)
    target_sources(instep_objects PRIVATE
        backend/webgpu/adapters.c backend/webgpu/bindings.c backend/webgpu/launch.c
        backend/webgpu/loader.c backend/webgpu/owners.c backend/webgpu/precautions.c
        backend/webgpu/queue.c backend/webgpu/vulkan_facts.c backend/webgpu/webgpu.c
        backend/webgpu/wgsl_tokens.c)
endif()

add_subdirectory(calculator)
add_subdirectory(ops)
add_subdirectory(rules)
add_subdirectory(runtime/buffers)
add_subdirectory(runtime/cache)
add_subdirectory(runtime/kernels)
add_subdirectory(runtime/memory)
add_subdirectory(runtime/profiler)
add_subdirectory(runtime/graph)
add_subdirectory(runtime/streams)
add_subdirectory(runtime/tuner)
add_subdirectory(update)
