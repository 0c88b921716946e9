#include "placement/machines.h"

#include "support/harness.h"

#include <hwloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char path[] = "/tmp/instep machine XXXXXX";

static void remove_file(void)
{
    unlink(path);
}

static FILE *open_file(void)
{
    static bool exists = false;
    if (!exists) {
        assert_int_equal(close(mkstemp(path)), 0);
        assert_int_equal(atexit(remove_file), 0);
        exists = true;
    }
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    return file;
}

// Where the GPU goes in the text: just after its parent's opening tag.
static const char *place_of(const char *xml, const test_gpu *gpu)
{
    char tag[64];
    snprintf(tag, sizeof tag, "<object type=\"%s\"", gpu->parent);
    for (int i = 0; i <= gpu->position; i++) {
        xml = strstr(xml, tag);
        assert_non_null(xml);
        xml = strchr(xml, '>') + 1;
    }
    return xml;
}

const char *write_machine(const char *shape, const test_gpu *gpus)
{
    hwloc_topology_t topology = NULL;
    char *xml = NULL;
    int length = 0;
    assert_int_equal(hwloc_topology_init(&topology), 0);
    assert_int_equal(hwloc_topology_set_synthetic(topology, shape), 0);
    assert_int_equal(hwloc_topology_load(topology), 0);
    assert_int_equal(hwloc_topology_export_xmlbuffer(topology, &xml, &length, 0), 0);

    FILE *file = open_file();
    const char *rest = xml;
    for (const test_gpu *gpu = gpus; gpu->parent; gpu++) {
        const char *place = place_of(xml, gpu);
        assert_true(place >= rest);
        fprintf(file,
                "%.*s\n<object type=\"PCIDev\" pci_busid=\"%s\" pci_type=\"%s [0000:0000] 00\"/>",
                (int)(place - rest), rest, gpu->pci_address,
                gpu->pci_type ? gpu->pci_type : "0302 [10de:2330]");
        rest = place;
    }
    fputs(rest, file);
    assert_int_equal(fclose(file), 0);
    hwloc_free_xmlbuffer(topology, xml);
    hwloc_topology_destroy(topology);
    return path;
}

const char *write_server(void)
{
    static const test_gpu devices[] = {
        {"Group", 0, "0000:02:00.0", "0300 [1a03:2000]"},
        {"Group", 0, "0000:03:00.0", "0200 [15b3:101b]"},
        {"Group", 1, "0000:34:00.0", NULL},
        {"Group", 1, "0000:36:00.0", NULL},
        {"Group", 2, "0000:9e:00.0", NULL},
        {"Group", 3, "0001:0a:00.0", "0300 [10de:2684]"},
        {0},
    };
    return write_machine("package:2 group:2 [numa] core:2 pu:2(indexes=2*8:1*2)", devices);
}
