/* Turn a Kafka client's messages into Records. Knows them only by their methods' names. */
#include "module.h"

enum { ERROR, TOPIC, PARTITION, OFFSET, TIMESTAMP, KEY, VALUE, HEADERS, METHOD_COUNT };
static const char *const method_names[METHOD_COUNT] = {
    "error", "topic", "partition", "offset", "timestamp", "key", "value", "headers"};

typedef struct {
    PyObject *methods[METHOD_COUNT];
    PyObject *topic;
    int partition;
    int checks_topic;
} conversion;

static PyObject *ask(const conversion *how, int method, PyObject *message) {
    return PyObject_Vectorcall(how->methods[method], &message, 1, NULL);
}

/* Takes the reference. A timestamp comes as (kind, milliseconds). */
static bool take_integer(PyObject *answer, long long *number) {
    if (!answer)
        return false;
    bool is_pair = PyTuple_Check(answer) && PyTuple_GET_SIZE(answer) == 2;
    *number = PyLong_AsLongLong(is_pair ? PyTuple_GET_ITEM(answer, 1) : answer);
    Py_DECREF(answer);
    return *number != -1 || !PyErr_Occurred();
}

/* 1 for a record of the partition, 0 for anything else, and -1 with an exception set. */
static int belongs(const conversion *how, PyObject *message) {
    PyObject *error = ask(how, ERROR, message);
    if (!error)
        return -1;
    bool is_event = error != Py_None;
    Py_DECREF(error);
    if (is_event)
        return 0;
    long long partition;
    if (!take_integer(ask(how, PARTITION, message), &partition))
        return -1;
    if (partition != how->partition || !how->checks_topic)
        return partition == how->partition;
    PyObject *topic = ask(how, TOPIC, message);
    int is_same = topic ? PyObject_RichCompareBool(topic, how->topic, Py_EQ) : -1;
    Py_XDECREF(topic);
    return is_same;
}

/* A name that is not UTF-8 makes confluent-kafka fail once, and keep the list with a hole for that
 * name. It becomes U+FFFD, or nobody could read past the record. */
static PyObject *headers_of(const conversion *how, PyObject *message) {
    PyObject *headers = ask(how, HEADERS, message);
    if (headers || !PyErr_ExceptionMatches(PyExc_SystemError))
        return headers;
    PyErr_Clear();
    headers = ask(how, HEADERS, message);
    for (Py_ssize_t i = 0; headers && PyList_Check(headers) && i < PyList_GET_SIZE(headers); i++) {
        PyObject *pair = PyList_GET_ITEM(headers, i);
        if (PyTuple_Check(pair) && PyTuple_GET_SIZE(pair) == 2 && !PyTuple_GET_ITEM(pair, 0)) {
            PyObject *name = PyUnicode_FromOrdinal(Py_UNICODE_REPLACEMENT_CHARACTER);
            PyTuple_SET_ITEM(pair, 0, name);
            if (!name)
                Py_CLEAR(headers);
        }
    }
    return headers;
}

static PyObject *convert(const conversion *how, PyObject *message) {
    long long offset, timestamp;
    if (!take_integer(ask(how, OFFSET, message), &offset) ||
        !take_integer(ask(how, TIMESTAMP, message), &timestamp))
        return NULL;
    PyObject *key = ask(how, KEY, message);
    PyObject *value = key ? ask(how, VALUE, message) : NULL;
    PyObject *headers = value ? headers_of(how, message) : NULL;
    PyObject *record =
        headers ? py_record_of(how->topic, how->partition, offset, timestamp, key, value, headers)
                : NULL;
    Py_XDECREF(key);
    Py_XDECREF(value);
    Py_XDECREF(headers);
    return record;
}

static PyObject *convert_run(const conversion *how, PyObject *messages, Py_ssize_t first) {
    PyObject *records = PyList_New(0);
    for (Py_ssize_t i = first; records && i < PyList_GET_SIZE(messages); i++) {
        PyObject *message = Py_NewRef(PyList_GET_ITEM(messages, i));
        int verdict = belongs(how, message);
        PyObject *record = verdict > 0 ? convert(how, message) : NULL;
        Py_DECREF(message);
        if (verdict == 0)
            break;
        if (!record || PyList_Append(records, record) < 0)
            Py_CLEAR(records);
        Py_XDECREF(record);
        /* Freed now, it is never walked by the collector, and its memory serves the next record. */
        if (records && PyList_SetItem(messages, i, Py_NewRef(Py_None)) < 0)
            Py_CLEAR(records);
    }
    return records;
}

PyObject *py_convert_messages(PyObject *Py_UNUSED(module), PyObject *arguments) {
    conversion how = {0};
    PyObject *messages, *records = NULL;
    Py_ssize_t first;
    if (!PyArg_ParseTuple(arguments, "O!nUip:convert_messages", &PyList_Type, &messages, &first,
                          &how.topic, &how.partition, &how.checks_topic))
        return NULL;
    if (first < 0 || first >= PyList_GET_SIZE(messages))
        return PyList_New(0);
    PyObject *type = Py_NewRef(Py_TYPE(PyList_GET_ITEM(messages, first)));
    int found = 0;
    while (found < METHOD_COUNT &&
           (how.methods[found] = PyObject_GetAttrString(type, method_names[found])))
        found++;
    /* A collection now would only walk the messages, which are about to be freed. */
    int was_collecting = PyGC_Disable();
    if (found == METHOD_COUNT)
        records = convert_run(&how, messages, first);
    if (was_collecting)
        PyGC_Enable();
    while (found > 0)
        Py_DECREF(how.methods[--found]);
    Py_DECREF(type);
    return records;
}
