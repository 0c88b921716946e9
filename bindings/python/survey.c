// Finds the address and the form of many tensors in one call. Each step must, and from Python that
// would take several times as long as the update of small tensors does.
//
// It is built without Python's or PyTorch's headers. It needs only what is declared here, of
// Python's stable ABI and of DLPack 1.x, and is called through ctypes with the GIL held.
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <stdint.h>
#include <sys/types.h>

typedef struct PyObject PyObject;

ssize_t PyList_Size(PyObject *list);
PyObject *PyList_GetItem(PyObject *list, ssize_t index);
PyObject *PyObject_GetAttr(PyObject *object, PyObject *name);
int PyObject_IsInstance(PyObject *object, PyObject *type);
void *PyCapsule_GetPointer(PyObject *capsule, const char *name);
void Py_DecRef(PyObject *object);
void PyErr_Clear(void);

typedef struct dlpack_tensor {
    char *data;
    struct {
        int32_t device_type;
        int32_t device_index;
        int32_t dims;
        uint32_t dtype;
    } kind;
    const int64_t *shape;
    const int64_t *strides;
    uint64_t byte_offset;
} dlpack_tensor;

typedef struct dlpack_exchange {
    uint32_t major_version;
    uint32_t minor_version;
    void *unused[4];
    int (*describe)(PyObject *tensor, dlpack_tensor *description);
} dlpack_exchange;

#define EXPORTED __attribute__((visibility("default")))

// PyTorch's table of functions, or null if this file does not know its layout.
EXPORTED const dlpack_exchange *instep_survey_open(PyObject *capsule);

// For each of the list's tensors or, with a `type`, for its `attribute`: the address, and a hash of
// the type, device, shape and strides. Both are 0 for what is not of that type, or has no elements
// in memory of its own.
EXPORTED void instep_survey(const dlpack_exchange *exchange, PyObject *list, PyObject *attribute,
                            PyObject *type, uint64_t *addresses, uint64_t *forms);

const dlpack_exchange *instep_survey_open(PyObject *capsule)
{
    const dlpack_exchange *exchange = PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
    PyErr_Clear();
    return exchange && exchange->major_version == 1 && exchange->describe ? exchange : NULL;
}

static uint64_t form_of(const dlpack_tensor *tensor)
{
    uint64_t form = XXH3_64bits(&tensor->kind, sizeof tensor->kind);
    for (int32_t i = 0; i < tensor->kind.dims; i++) {
        // The stride of a single element means nothing, and autograd does not keep it.
        const int64_t axis[] = {tensor->shape[i], tensor->shape[i] > 1 ? tensor->strides[i] : 0};
        form = XXH3_64bits_withSeed(axis, sizeof axis, form);
    }
    return form;
}

void instep_survey(const dlpack_exchange *exchange, PyObject *list, PyObject *attribute,
                   PyObject *type, uint64_t *addresses, uint64_t *forms)
{
    const ssize_t count = PyList_Size(list);
    for (ssize_t i = 0; i < count; i++) {
        PyObject *item = PyList_GetItem(list, i);
        PyObject *tensor = type ? PyObject_GetAttr(item, attribute) : item;
        dlpack_tensor found;
        if (tensor && (!type || PyObject_IsInstance(tensor, type) == 1) &&
            exchange->describe(tensor, &found) == 0 && found.data && found.strides) {
            addresses[i] = (uintptr_t)(found.data + found.byte_offset);
            forms[i] = form_of(&found);
        } else {
            addresses[i] = forms[i] = 0;
            PyErr_Clear();
        }
        Py_DecRef(type ? tensor : NULL);
    }
}
