/* Sort a call's arguments into fields, for the methods that are native because a Python function
 * with keywords would be much of their cost. */
#include "module.h"

bool py_sort_arguments(const py_signature *signature, PyObject *const *arguments, Py_ssize_t count,
                       PyObject *keywords, PyObject **fields) {
    if (count > signature->required) {
        PyErr_Format(PyExc_TypeError, "%s() takes %s by keyword only", signature->method,
                     signature->names[signature->required]);
        return false;
    }
    for (Py_ssize_t field = 0; signature->names[field]; field++)
        fields[field] = field < count                 ? arguments[field]
                        : field < signature->required ? NULL
                                                      : Py_None;
    for (Py_ssize_t i = 0; keywords && i < PyTuple_GET_SIZE(keywords); i++) {
        PyObject *name = PyTuple_GET_ITEM(keywords, i);
        Py_ssize_t field = count;
        while (signature->names[field] &&
               PyUnicode_CompareWithASCIIString(name, signature->names[field]))
            field++;
        if (!signature->names[field]) {
            PyErr_Format(PyExc_TypeError, "%s() got an unexpected or repeated argument %R",
                         signature->method, name);
            return false;
        }
        fields[field] = arguments[count + i];
    }
    for (Py_ssize_t field = count; field < signature->required; field++) {
        if (!fields[field]) {
            PyErr_Format(PyExc_TypeError, "%s() is missing its argument '%s'", signature->method,
                         signature->names[field]);
            return false;
        }
    }
    return true;
}
