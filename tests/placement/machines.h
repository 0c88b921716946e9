// Machines for tests, written as hwloc's XML.
#pragma once

typedef struct test_gpu {
    const char *parent; // The type of the object that it hangs from, as in "Package".
    int position;       // Which of those.
    const char *pci_address;
    const char *pci_type; // Its class, vendor and model. Null for one of NVIDIA's GPUs.
} test_gpu;

// `shape` is in hwloc's synthetic notation, and `gpus` ends with a null parent. Returns the file's
// path. The file lasts until the next call, or the end of the program.
const char *write_machine(const char *shape, const test_gpu *gpus);

// Two packages of two NUMA nodes of two cores. Core c has the CPUs c and c + 8. Node 1 has the GPUs
// 0000:34:00.0 and 0000:36:00.0, node 2 has 0000:9e:00.0, and node 3 has 0001:0a:00.0. Node 0 has
// only the management chip's VGA controller and a network card.
const char *write_server(void);
