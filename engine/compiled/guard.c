/* Keeps the process alive when a file is cut short under its memory map.

   Reading a page that the file no longer has raises SIGBUS. The handler puts zeros in place of the
   whole map and notes that, so that `storage/mapped_files.py` can refuse what was computed. */

#include <Python.h>
#include <signal.h>
#include <sys/mman.h>

/* The handler may walk the list at any moment, so an entry is reused and never freed. */
typedef struct Range {
    char *volatile start; /* NULL if the entry is free. */
    volatile size_t size;
    volatile sig_atomic_t has_failed;
    struct Range *next;
} Range;

static Range *volatile ranges;
static struct sigaction earlier;

static void on_bus_error(int number, siginfo_t *info, void *context) {
    char *address = info->si_addr;
    int flags = MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    for (Range *range = ranges; range; range = range->next) {
        char *start = range->start;
        if (!start || address < start || address >= start + range->size) continue;
        range->has_failed = 1;
        if (mmap(start, range->size, PROT_READ | PROT_WRITE, flags, -1, 0) != MAP_FAILED) return;
    }
    sigaction(SIGBUS, &earlier, NULL); /* It is not ours. */
    raise(SIGBUS);
}

static void release(PyObject *guard) { ((Range *)PyCapsule_GetPointer(guard, NULL))->start = NULL; }

static PyObject *guard(PyObject *module, PyObject *map) {
    Py_buffer buffer;
    if (PyObject_GetBuffer(map, &buffer, PyBUF_SIMPLE)) return NULL;
    char *start = buffer.buf;
    size_t size = buffer.len;
    PyBuffer_Release(&buffer);
    static int is_installed;
    if (!is_installed) {
        is_installed = 1;
        struct sigaction ours = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO};
        sigaction(SIGBUS, &ours, &earlier);
    }
    Range *range = ranges;
    while (range && range->start) range = range->next;
    if (!range) {
        if (!(range = calloc(1, sizeof(Range)))) return PyErr_NoMemory();
        range->next = ranges;
        ranges = range;
    }
    range->has_failed = 0;
    range->size = size;
    range->start = start;
    return PyCapsule_New(range, NULL, release);
}

static PyObject *has_failed(PyObject *module, PyObject *guard) {
    Range *range = PyCapsule_GetPointer(guard, NULL);
    return range ? PyBool_FromLong(range->has_failed) : NULL;
}

static PyMethodDef functions[] = {
    {"guard", guard, METH_O, "guard(map): guards it for as long as the result is kept"},
    {"has_failed", has_failed, METH_O, "has_failed(guard): whether the map now holds zeros"},
    {0},
};

static PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "_guard", .m_methods = functions};

PyMODINIT_FUNC PyInit__guard(void) { return PyModule_Create(&module); }
