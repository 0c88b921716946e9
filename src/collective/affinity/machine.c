#include "collective/affinity/machine.h"

#include "base/arithmetic.h"
#include "base/array.h"
#include "base/environment.h"
#include "base/signals.h"
#include "base/text.h"

#include <errno.h>
#include <hwloc.h>
#include <omp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static cpu_mask mask_of(hwloc_const_cpuset_t set)
{
    cpu_mask mask;
    hwloc_bitmap_to_ulongs(set, CPU_MASK_WORDS, mask.words);
    return mask;
}

// ---- Loading

static void limit_discovery(hwloc_topology_t topology, bool scans_pci, bool is_recorded)
{
    // These start vendors' drivers or call an X server; x86 moves the thread to every CPU in turn.
    static const char *const unwanted[] = {"opencl",    "cuda", "nvml", "rsmi",
                                           "levelzero", "gl",   "x86"};
    for (int i = 0; i < COUNT_OF(unwanted); i++) {
        // This fails for one that is not installed, which is as good.
        hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST,
                                      unwanted[i]);
    }
    if (scans_pci) {
        hwloc_topology_set_type_filter(topology, HWLOC_OBJ_PCI_DEVICE, HWLOC_TYPE_FILTER_KEEP_ALL);
    }
    if (is_recorded) {
        hwloc_topology_set_type_filter(topology, HWLOC_OBJ_OS_DEVICE, HWLOC_TYPE_FILTER_KEEP_ALL);
    }
    // Ranks in different control groups must still see the same machine. And if the environment
    // supplies its description, binding would otherwise succeed without doing anything.
    hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED |
                                           (is_recorded ? 0 : HWLOC_TOPOLOGY_FLAG_IS_THISSYSTEM));
}

static instep_status load_file(hwloc_topology_t topology, const char *what, const char *file)
{
    struct stat about;
    if (stat(file, &about) != 0 || access(file, R_OK) != 0) {
        return FAIL(INSTEP_ERROR_FILE, "cannot read %s \"%s\": %s", what, file, strerror(errno));
    }
    if (S_ISDIR(about.st_mode) || hwloc_topology_set_xml(topology, file) != 0 ||
        hwloc_topology_load(topology) != 0) {
        return FAIL(INSTEP_ERROR_FILE,
                    "%s \"%s\" is not XML that hwloc " HWLOC_VERSION
                    " can load; `lstopo machine.xml` writes such a file",
                    what, file);
    }
    return INSTEP_OK;
}

static instep_status load(const char *xml_file, bool scans_pci, machine *host)
{
    if (hwloc_topology_init(&host->topology) != 0) {
        host->topology = NULL;
        return FAIL_NO_MEMORY();
    }
    limit_discovery(host->topology, scans_pci, xml_file != NULL);
    if (xml_file) {
        return load_file(host->topology, "the topology", xml_file);
    }
    // hwloc reads this variable too, but passes over a bad file in silence.
    const char *cached = environment_text("HWLOC_XMLFILE");
    if (cached) {
        return load_file(host->topology, "HWLOC_XMLFILE", cached);
    }
    if (hwloc_topology_load(host->topology) != 0) {
        return FAIL(INSTEP_ERROR_UNAVAILABLE, "hwloc cannot describe this machine: %s",
                    strerror(errno));
    }
    return INSTEP_OK;
}

static instep_status list_cores(machine *host)
{
    const int depth = hwloc_get_type_or_below_depth(host->topology, HWLOC_OBJ_CORE);
    host->core_count = (int)hwloc_get_nbobjs_by_depth(host->topology, depth);
    TRY(NEW_ARRAY(host->cores, host->core_count));
    for (int core = 0; core < host->core_count; core++) {
        host->cores[core] = mask_of(hwloc_get_obj_by_depth(host->topology, depth, core)->cpuset);
    }
    return INSTEP_OK;
}

// With OMP_PROC_BIND, OpenMP narrows the process to one of its places before main() starts. What
// the launcher gave is all of them.
static instep_status add_openmp_places(cpu_mask *cpus)
{
    const int places = omp_get_proc_bind() == omp_proc_bind_false ? 0 : omp_get_num_places();
    for (int place = 0; place < places; place++) {
        const int count = omp_get_place_num_procs(place);
        int *members = NULL;
        TRY(NEW_ARRAY(members, count));
        omp_get_place_proc_ids(place, members);
        for (int i = 0; i < count; i++) {
            cpu_mask_add(cpus, members[i]);
        }
        free(members);
    }
    return INSTEP_OK;
}

// Leaves host->usable as it is on a system that has no binding.
static instep_status read_binding(machine *host)
{
    hwloc_cpuset_t set = hwloc_bitmap_alloc();
    if (!set) {
        return FAIL_NO_MEMORY();
    }
    if (hwloc_get_cpubind(host->topology, set, HWLOC_CPUBIND_PROCESS) == 0) {
        host->usable = mask_of(set);
    }
    hwloc_bitmap_free(set);
    return add_openmp_places(&host->usable);
}

instep_status machine_open(const char *xml_file, bool scans_pci, machine *host)
{
    *host = (machine){0};
    signal_handlers handlers;
    signals_save(&handlers);
    const instep_status status = load(xml_file, scans_pci, host);
    signals_restore(&handlers);
    TRY(status);

    host->packages = hwloc_get_nbobjs_by_type(host->topology, HWLOC_OBJ_PACKAGE);
    host->numa_nodes = hwloc_get_nbobjs_by_type(host->topology, HWLOC_OBJ_NUMANODE);
    host->usable = mask_of(hwloc_topology_get_allowed_cpuset(host->topology));
    TRY(list_cores(host));
    return xml_file ? INSTEP_OK : read_binding(host);
}

void machine_close(machine *host)
{
    if (host->topology) {
        hwloc_topology_destroy(host->topology);
    }
    free(host->cores);
    *host = (machine){0};
}

// ---- Places

locality machine_locate(const machine *host, const char *pci_address)
{
    hwloc_obj_t device = hwloc_get_pcidev_by_busidstring(host->topology, pci_address);
    hwloc_obj_t nearest = device ? hwloc_get_non_io_ancestor_obj(host->topology, device)
                                 : hwloc_get_root_obj(host->topology);
    // The device may hang from a part of the machine that has memory and no CPUs.
    while (hwloc_bitmap_iszero(nearest->cpuset) && nearest->parent) {
        nearest = nearest->parent;
    }
    hwloc_obj_t package =
        hwloc_get_ancestor_obj_by_type(host->topology, HWLOC_OBJ_PACKAGE, nearest);
    return (locality){mask_of(nearest->cpuset), mask_of((package ? package : nearest)->cpuset)};
}

int machine_numa_node(const machine *host, const cpu_mask *cpus)
{
    // Where CPUs have several kinds of memory, the first is the ordinary one.
    for (int i = 0; i < host->numa_nodes; i++) {
        hwloc_obj_t node = hwloc_get_obj_by_type(host->topology, HWLOC_OBJ_NUMANODE, i);
        const cpu_mask local = mask_of(node->cpuset);
        const int overlap = cpu_mask_overlap(&local, cpus);
        if (overlap > 0) {
            return overlap == cpu_mask_count(cpus) ? (int)node->os_index : -1;
        }
    }
    return -1;
}

// A server's management chip is a VGA controller too, so that class alone proves nothing.
static bool is_gpu(hwloc_obj_t device)
{
    enum { VGA = 0x0300, THREE_D = 0x0302, OTHER_DISPLAY = 0x0380, ACCELERATOR = 0x1200 };
    enum { AMD = 0x1002, NVIDIA = 0x10de };
    for (hwloc_obj_t child = device->io_first_child; child; child = child->next_sibling) {
        if (child->type == HWLOC_OBJ_OS_DEVICE &&
            child->attr->osdev.type == HWLOC_OBJ_OSDEV_COPROC) {
            return true;
        }
    }
    const int kind = device->attr->pcidev.class_id;
    const int vendor = device->attr->pcidev.vendor_id;
    return kind == THREE_D || kind == OTHER_DISPLAY ||
           ((kind == VGA || kind == ACCELERATOR) && (vendor == AMD || vendor == NVIDIA));
}

static void describe_gpu(hwloc_obj_t device, instep_device_info *info)
{
    const struct hwloc_pcidev_attr_s *pci = &device->attr->pcidev;
    FORMAT_TEXT(info->pci_address, "%04x:%02x:%02x.%x", pci->domain, pci->bus, pci->dev, pci->func);
    const char *name = hwloc_obj_get_info_by_name(device, "PCIDevice");
    if (name) {
        COPY_TEXT(info->name, name);
    } else {
        FORMAT_TEXT(info->name, "PCI device %04x:%04x", pci->vendor_id, pci->device_id);
    }
}

instep_status machine_list_gpus(const machine *host, device_list *gpus)
{
    *gpus = (device_list){.in_use = -1};
    for (hwloc_obj_t device = hwloc_get_next_pcidev(host->topology, NULL); device;
         device = hwloc_get_next_pcidev(host->topology, device)) {
        if (!is_gpu(device)) {
            continue;
        }
        if (gpus->count == MAX_DEVICES) {
            return FAIL(INSTEP_ERROR_UNSUPPORTED, "the machine has more than %d GPUs", MAX_DEVICES);
        }
        gpus->devices[gpus->count] = (instep_device_info){.index = gpus->count, .is_gpu = 1};
        describe_gpu(device, &gpus->devices[gpus->count++]);
    }
    return INSTEP_OK;
}

// ---- Binding

static instep_status check_can_bind(const machine *host)
{
    if (!hwloc_topology_is_thissystem(host->topology)) {
        return FAIL(INSTEP_ERROR_UNAVAILABLE, "hwloc's topology is not of this machine");
    }
    return INSTEP_OK;
}

instep_status machine_bind_cpus(machine *host, const cpu_mask *cpus)
{
    TRY(check_can_bind(host));
    if (omp_get_proc_bind() != omp_proc_bind_false) {
        return FAIL(INSTEP_ERROR_UNAVAILABLE, "OMP_PROC_BIND or OMP_PLACES places the threads");
    }
    hwloc_cpuset_t set = hwloc_bitmap_alloc();
    const bool bound = set && hwloc_bitmap_from_ulongs(set, CPU_MASK_WORDS, cpus->words) == 0 &&
                       hwloc_set_cpubind(host->topology, set, HWLOC_CPUBIND_PROCESS) == 0;
    const int error = errno;
    hwloc_bitmap_free(set);
    if (!bound) {
        return FAIL(INSTEP_ERROR_UNAVAILABLE, "the system refuses: %s", strerror(error));
    }
    return read_binding(host);
}

instep_status machine_bind_memory(const machine *host, int numa_node)
{
    TRY(check_can_bind(host));
    hwloc_obj_t node = hwloc_get_numanode_obj_by_os_index(host->topology, numa_node);
    // Without HWLOC_MEMBIND_STRICT, a full node means slower memory and not a killed process.
    if (hwloc_set_membind(host->topology, node->nodeset, HWLOC_MEMBIND_BIND,
                          HWLOC_MEMBIND_BYNODESET) != 0) {
        return FAIL(INSTEP_ERROR_UNAVAILABLE, "the system refuses: %s", strerror(errno));
    }
    return INSTEP_OK;
}
