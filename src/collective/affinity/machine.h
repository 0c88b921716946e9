// A host as hwloc describes it: its cores, its memory, and where its PCI devices hang.
#pragma once

#include "collective/affinity/cpu_mask.h"
#include "single/backend/backend.h"

typedef struct machine {
    struct hwloc_topology *topology;
    int packages;
    int numa_nodes;
    int core_count;
    cpu_mask *cores; // Each one's CPUs. Neighbours in the machine are neighbours here.
    cpu_mask usable; // Where this process may run; in a recorded machine, where any could.
} machine;

// The CPUs around a device. Both are the whole machine if its place is not known.
typedef struct locality {
    cpu_mask nearest;
    cpu_mask package;
} locality;

// `xml_file` is a recorded machine, or null for this one. Scanning the PCI bus takes most of the
// time; without it no device's place is known. Close the machine even if this fails.
instep_status machine_open(const char *xml_file, bool scans_pci, machine *host);
void machine_close(machine *host);

locality machine_locate(const machine *host, const char *pci_address);

// The NUMA node of `cpus`, or -1 if they span several.
int machine_numa_node(const machine *host, const cpu_mask *cpus);

// The GPUs on the PCI bus. For a recorded machine, where there is no driver to ask.
instep_status machine_list_gpus(const machine *host, device_list *gpus);

// Confines every thread of the process to `cpus`, which becomes host->usable.
instep_status machine_bind_cpus(machine *host, const cpu_mask *cpus);

// Makes this thread, and those that it starts, take memory from the node while it has any.
instep_status machine_bind_memory(const machine *host, int numa_node);
