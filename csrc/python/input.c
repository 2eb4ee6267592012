/* Read what a caller passes as a key, a value, headers or a time, and refuse the rest. */
#include "module.h"

bool py_check_size(int64_t size_bytes, int64_t limit_bytes) {
    if (size_bytes > limit_bytes)
        PyErr_Format(py_bound.too_large_type,
                     "a record of %lld bytes is larger than the topic's max_message_bytes, %lld",
                     (long long)size_bytes, (long long)limit_bytes);
    return size_bytes <= limit_bytes;
}

/* A NumPy array of objects exports its pointers, and a NumPy number its machine bytes. */
static bool holds_data(const Py_buffer *view) {
    bool in_name = false;
    const char *format = view->format ? view->format : "B";
    for (const char *code = format; *code; code++) {
        in_name ^= *code == ':';
        if (*code == 'O' && !in_name)
            return false;
    }
    return view->ndim > 0 || strpbrk(format, "Txs"); /* A lone structure, or raw bytes. */
}

static bool make_contiguous(Py_buffer *view) {
    if (PyBuffer_IsContiguous(view, 'C'))
        return true;
    PyObject *copy = PyBytes_FromStringAndSize(NULL, view->len);
    bool copied = copy && PyBuffer_ToContiguous(PyBytes_AS_STRING(copy), view, view->len, 'C') == 0;
    PyBuffer_Release(view);
    copied = copied && PyObject_GetBuffer(copy, view, PyBUF_SIMPLE) == 0;
    Py_XDECREF(copy);
    return copied;
}

bool py_read_buffer(PyObject *object, const char *role, int64_t limit_bytes, pl_span *span,
                    Py_buffer *view) {
    if (PyUnicode_Check(object)) {
        Py_ssize_t length = 0;
        if (!py_check_size(PyUnicode_GET_LENGTH(object), limit_bytes))
            return false;
        span->data = (const uint8_t *)PyUnicode_AsUTF8AndSize(object, &length);
        span->length = length;
        return span->data != NULL;
    }
    if (PyObject_CheckBuffer(object) && PyObject_GetBuffer(object, view, PyBUF_FULL_RO) < 0)
        return false;
    if (!view->obj || !holds_data(view)) {
        PyErr_Format(PyExc_TypeError, "a %s must be bytes-like, str or None, not %s", role,
                     Py_TYPE(object)->tp_name);
        return false;
    }
    if (!py_check_size(view->len, limit_bytes) || !make_contiguous(view))
        return false;
    *span = (pl_span){view->buf, view->len};
    return true;
}

static bool encode_span(pl_buffer *encoded, pl_span span, int64_t limit_bytes) {
    if (!py_check_size((int64_t)encoded->size_bytes + span.length, limit_bytes))
        return false;
    if (!pl_buffer_reserve(encoded, pl_span_size(span))) {
        PyErr_NoMemory();
        return false;
    }
    encoded->size_bytes =
        (size_t)(pl_put_span(encoded->data + encoded->size_bytes, span) - encoded->data);
    return true;
}

static bool encode_header(PyObject *item, int64_t limit_bytes, pl_buffer *encoded) {
    if (!(PyTuple_Check(item) || PyList_Check(item)) || PySequence_Fast_GET_SIZE(item) != 2) {
        PyErr_Format(PyExc_TypeError, "a header must be a (name, value) pair, not %s",
                     Py_TYPE(item)->tp_name);
        return false;
    }
    PyObject *name = PySequence_Fast_GET_ITEM(item, 0);
    if (!PyUnicode_Check(name)) {
        PyErr_Format(PyExc_TypeError, "a header's name must be str, not %s",
                     Py_TYPE(name)->tp_name);
        return false;
    }
    PyObject *value = Py_NewRef(PySequence_Fast_GET_ITEM(item, 1));
    Py_buffer view = {0};
    pl_span span;
    bool done = py_read_bytes(name, "header's name", limit_bytes, &span, &view) &&
                encode_span(encoded, span, limit_bytes) &&
                py_read_bytes(value, "header's value", limit_bytes, &span, &view) &&
                encode_span(encoded, span, limit_bytes);
    PyBuffer_Release(&view);
    Py_DECREF(value);
    return done;
}

static PyObject *list_headers(PyObject *headers) {
    if (PyList_CheckExact(headers) || PyTuple_CheckExact(headers))
        return PySequence_List(headers);
    if (PyDict_CheckExact(headers))
        return PyDict_Items(headers);
    if (PyUnicode_Check(headers) || PyObject_CheckBuffer(headers) ||
        (!Py_TYPE(headers)->tp_iter && !PySequence_Check(headers)))
        return PyErr_Format(PyExc_TypeError, "headers must be a mapping or pairs, not %s",
                            Py_TYPE(headers)->tp_name);
    if (!PyObject_HasAttrString(headers, "items"))
        return PySequence_List(headers);
    PyObject *items = PyObject_CallMethod(headers, "items", NULL);
    PyObject *list = items ? PySequence_List(items) : NULL;
    Py_XDECREF(items);
    return list;
}

bool py_read_headers(PyObject *headers, int64_t limit_bytes, py_input *input) {
    if (headers == Py_None)
        return true;
    PyObject *items = list_headers(headers);
    if (!items)
        return false;
    pl_buffer *encoded = &input->headers;
    Py_ssize_t count = PyList_GET_SIZE(items);
    uint8_t prefix[PL_VARINT_BYTES];
    bool done = count == 0 || (pl_buffer_reserve(encoded, 128) &&
                               pl_buffer_append(encoded, prefix,
                                                (size_t)(pl_put_varint(prefix, count) - prefix)));
    if (!done)
        PyErr_NoMemory();
    for (Py_ssize_t i = 0; done && i < count; i++)
        done = encode_header(PyList_GET_ITEM(items, i), limit_bytes, encoded);
    Py_DECREF(items);
    input->record.headers = (pl_span){encoded->data, (int64_t)encoded->size_bytes};
    return done;
}

bool py_read_timestamp(PyObject *timestamp, int64_t *milliseconds) {
    if (timestamp == Py_None)
        return true;
    int overflow;
    if (PyLong_CheckExact(timestamp) &&
        (*milliseconds = PyLong_AsLongLongAndOverflow(timestamp, &overflow)) >= 0)
        return true;
    PyObject *number = PyObject_CallOneArg(py_bound.to_milliseconds, timestamp);
    if (number)
        *milliseconds = PyLong_AsLongLong(number);
    Py_XDECREF(number);
    return !PyErr_Occurred();
}
