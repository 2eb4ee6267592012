/* A read-only mapping of a file, alive for as long as any view of it. Unlike Python's mmap it
 * keeps no descriptor, and it may reach past the end of a file that is still growing. */
#include "module.h"

#include <sys/mman.h>

#include "../io.h"

typedef struct {
    PyObject_HEAD
    void *data;
    Py_ssize_t size_bytes;
} py_mapping;

static PyObject *mapping_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(names)) {
    int fd;
    const char *path;
    Py_ssize_t size_bytes;
    if (!PyArg_ParseTuple(arguments, "iyn", &fd, &path, &size_bytes))
        return NULL;
    py_mapping *self = (py_mapping *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->size_bytes = size_bytes;
    if (!(self->data = pl_io.map(fd, (size_t)size_bytes, false))) {
        pl_error error;
        pl_fail_errno(&error, path, "map");
        py_raise(&error);
        Py_CLEAR(self);
    }
    return (PyObject *)self;
}

static void mapping_dealloc(PyObject *object) {
    py_mapping *self = (py_mapping *)object;
    if (self->data)
        munmap(self->data, (size_t)self->size_bytes);
    Py_TYPE(object)->tp_free(object);
}

static int mapping_get_buffer(PyObject *object, Py_buffer *view, int flags) {
    py_mapping *self = (py_mapping *)object;
    return PyBuffer_FillInfo(view, object, self->data, self->size_bytes, true, flags);
}

PyTypeObject py_mapping_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "pylog._native._records.Mapping",
    .tp_basicsize = sizeof(py_mapping),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = mapping_new,
    .tp_dealloc = mapping_dealloc,
    .tp_as_buffer = &(PyBufferProcs){.bf_getbuffer = mapping_get_buffer},
};
