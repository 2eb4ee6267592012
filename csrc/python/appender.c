/* The base class that gives Topic its append(). A Python method with these keywords would add a
 * tenth to the cost of an unsynced append. */
#include "module.h"

#include <structmember.h>

typedef struct {
    PyObject_HEAD
    PyObject *route;
} py_appender;

static const char *const FIELDS[] = {"value", "key", "headers", "timestamp", "partition"};

static bool read_arguments(PyObject *const *arguments, Py_ssize_t count, PyObject *keywords,
                           PyObject **fields) {
    fields[0] = count == 1 ? arguments[0] : NULL;
    for (Py_ssize_t i = 0; count <= 1 && keywords && i < PyTuple_GET_SIZE(keywords); i++) {
        PyObject *name = PyTuple_GET_ITEM(keywords, i);
        size_t field = (size_t)count;
        while (field < Py_ARRAY_LENGTH(FIELDS) &&
               PyUnicode_CompareWithASCIIString(name, FIELDS[field]))
            field++;
        if (field == Py_ARRAY_LENGTH(FIELDS)) {
            PyErr_Format(PyExc_TypeError, "append() got an unexpected keyword argument %R", name);
            return false;
        }
        fields[field] = arguments[count + i];
    }
    if (!fields[0])
        PyErr_SetString(PyExc_TypeError, "append() takes one value, and the rest by keyword");
    return fields[0] != NULL;
}

static PyObject *appender_append(PyObject *object, PyObject *const *arguments, Py_ssize_t count,
                                 PyObject *keywords) {
    PyObject *fields[] = {NULL, Py_None, Py_None, Py_None, Py_None};
    if (!read_arguments(arguments, count, keywords, fields))
        return NULL;
    /* Held throughout, since another thread may replace it. */
    PyObject *route = ((py_appender *)object)->route;
    route = route && Py_IS_TYPE(route, &py_route_type) && py_route_is_current((py_route *)route)
                ? Py_NewRef(route)
                : PyObject_CallMethod(object, "_current_route", NULL);
    if (!route)
        return NULL;
    PyObject *position = Py_IS_TYPE(route, &py_route_type)
                             ? py_route_append((py_route *)route, fields)
                             : PyErr_Format(PyExc_TypeError, "expected a Route");
    Py_DECREF(route);
    return position;
}

static void appender_dealloc(PyObject *object) {
    Py_XDECREF(((py_appender *)object)->route);
    Py_TYPE(object)->tp_free(object);
}

static PyMethodDef methods[] = {
    {"append", (PyCFunction)(void (*)(void))appender_append, METH_FASTCALL | METH_KEYWORDS,
     "append($self, /, value, *, key=None, headers=None, timestamp=None, partition=None)\n--\n\n"
     "Store one record. With the default `fsync=True`, it is on disk when this returns."},
    {0},
};

static PyMemberDef members[] = {{"_route", T_OBJECT, offsetof(py_appender, route), 0, NULL}, {0}};

PyTypeObject py_appender_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "pylog._native._records.Appender",
    .tp_basicsize = sizeof(py_appender),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = PyType_GenericNew,
    .tp_dealloc = appender_dealloc,
    .tp_methods = methods,
    .tp_members = members,
};
