/* Takes the steps about which there is nothing to decide, as `Machine.step` and `Accounts.record`
 * would. Whatever is out of the ordinary ends it, and is left to them: see moves/gliding.py. */

#include <time.h>

#define WORDS(each)                                                                                \
    each(index) each(op) each(inputs) each(outputs) each(frees) each(dtype) each(shape) each(cook) \
    each(append) each(by_inputs) each(read) each(key)
#define DECLARE(word) static PyObject *word##_word;
#define INTERN(word) if (!(word##_word = PyUnicode_InternFromString(#word))) return NULL;
WORDS(DECLARE)

typedef struct {
    PyObject *nodes, *iteration, *shortcuts, *recipes_class;
    PyObject *in_sight; /* Dicts of values by name. The first has the frame's own. */
    PyObject *stops, *moving, *is_finite;
    PyObject *last_runs, *trace, *op_seconds, *primitive_seconds;
    Py_ssize_t position, depth, steps, allocations;
    double longest;
    PyObject *held[24]; /* The references of the step in hand. */
    int held_count;
} Glide;

static PyObject *hold(Glide *glide, PyObject *object) {
    return object ? glide->held[glide->held_count++] = object : NULL;
}

#define FIELD(object, word) hold(glide, PyObject_GetAttr(object, word##_word))

static double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

static PyObject *value_named(Glide *glide, PyObject *name) {
    PyObject *value = PyUnicode_GetLength(name) ? NULL : Py_None;
    for (Py_ssize_t at = 0; !value && at < PyList_GET_SIZE(glide->in_sight); at++)
        value = PyDict_GetItem(PyList_GET_ITEM(glide->in_sight, at), name);
    return value;
}

/* The inputs, and then None for the inspector. */
static PyObject *arguments_of(Glide *glide, PyObject *node) {
    PyObject *names = FIELD(node, inputs);
    if (!names || !PyTuple_Check(names)) return NULL;
    Py_ssize_t count = PyTuple_GET_SIZE(names);
    PyObject *arguments = hold(glide, PyTuple_New(count + 1));
    for (Py_ssize_t at = 0; arguments && at <= count; at++) {
        PyObject *value = at < count ? value_named(glide, PyTuple_GET_ITEM(names, at)) : Py_None;
        if (!value) return NULL;
        PyTuple_SET_ITEM(arguments, at, Py_NewRef(value));
    }
    return arguments;
}

static PyObject *inputs_in(Glide *glide, PyObject *arguments) {
    return hold(glide, PyTuple_GetSlice(arguments, 0, PyTuple_GET_SIZE(arguments) - 1));
}

/* What `Recipes.key` gives. */
static PyObject *key_of(Glide *glide, PyObject *recipes, PyObject *arguments) {
    PyObject *read = FIELD(recipes, read), *inputs, *key;
    if (!read) return NULL;
    if (PyObject_IsTrue(read))
        return (inputs = inputs_in(glide, arguments))
                   ? hold(glide, PyObject_CallMethodOneArg(recipes, key_word, inputs))
                   : NULL;
    Py_ssize_t count = PyTuple_GET_SIZE(arguments) - 1;
    if (!(key = hold(glide, PyTuple_New(2 * count)))) return NULL;
    for (Py_ssize_t at = 0; at < 2 * count; at++) {
        PyObject *x = PyTuple_GET_ITEM(arguments, at / 2), *word = at % 2 ? shape_word : dtype_word;
        PyObject *part = x == Py_None ? Py_NewRef(x) : PyObject_GetAttr(x, word);
        if (!part) return NULL;
        PyTuple_SET_ITEM(key, at, part);
    }
    return key;
}

/* The outcome and the timings. It learns no recipe. */
static PyObject *cooked_by(Glide *glide, PyObject *shortcut, PyObject *arguments) {
    PyObject *known, *key, *recipe, *inputs;
    if ((PyObject *)Py_TYPE(shortcut) != glide->recipes_class) {
        if (!(inputs = inputs_in(glide, arguments))) return NULL;
        PyObject *cooked = hold(glide, PyObject_CallMethodOneArg(shortcut, cook_word, inputs));
        return cooked == Py_None ? NULL : cooked;
    }
    if (!(known = FIELD(shortcut, by_inputs)) || !(key = key_of(glide, shortcut, arguments)) ||
        !(recipe = PyDict_GetItem(known, key)) || PyBool_Check(recipe))
        return NULL;
    return hold(glide, PyObject_Call(hold(glide, Py_NewRef(recipe)), arguments, NULL));
}

static int has_type(Glide *glide, PyObject *result, PyObject *type) {
    PyObject *dtype, *shape;
    return type != Py_None && (dtype = FIELD(result, dtype)) && (shape = FIELD(result, shape)) &&
           PyObject_RichCompareBool(dtype, PyTuple_GET_ITEM(type, 0), Py_EQ) == 1 &&
           PyObject_RichCompareBool(shape, PyTuple_GET_ITEM(type, 1), Py_EQ) == 1;
}

static int passes_catches(Glide *glide, PyObject *result, PyObject *timings) {
    for (Py_ssize_t at = 0; glide->is_finite != Py_None && at < PyList_GET_SIZE(timings); at++)
        if (PySet_Contains(glide->moving, PyTuple_GET_ITEM(PyList_GET_ITEM(timings, at), 0)) != 1)
            return hold(glide, PyObject_CallOneArg(glide->is_finite, result)) == Py_True;
    return 1;
}

static int add_time(PyObject *lists, PyObject *name, PyObject *seconds) {
    PyObject *list = PyObject_GetItem(lists, name);
    int is_added = list && !PyList_Append(list, seconds);
    Py_XDECREF(list);
    return is_added;
}

static int record_step(Glide *glide, PyObject *node, PyObject *last_run, PyObject *seconds,
                       PyObject *timings) {
    PyObject *op = FIELD(node, op), *type = PyTuple_GET_ITEM(last_run, 0), *entry;
    if (!op || !(entry = Py_BuildValue("nOOOO", glide->steps + 1, node, glide->iteration, type,
                                       seconds)))
        return 0;
    Py_XDECREF(PyObject_CallMethodOneArg(glide->trace, append_word, entry));
    Py_DECREF(entry);
    int is_added = !PyErr_Occurred() && add_time(glide->op_seconds, op, seconds);
    for (Py_ssize_t at = 0; is_added && at < PyList_GET_SIZE(timings); at++) {
        PyObject *timing = PyList_GET_ITEM(timings, at);
        is_added = add_time(glide->primitive_seconds, PyTuple_GET_ITEM(timing, 0),
                            PyTuple_GET_ITEM(timing, 1));
    }
    return is_added;
}

/* Gives whether it took the step. If it has only worked it out, that is in `ready`. */
static int take_step(Glide *glide, double started, PyObject **ready) {
    PyObject *node = PyList_GET_ITEM(glide->nodes, glide->position);
    PyObject *index, *shortcut, *last_run, *arguments, *cooked, *seconds, *names, *frees;
    if (!(index = FIELD(node, index)) || PySet_Contains(glide->stops, index) ||
        !(shortcut = PyList_GetItem(glide->shortcuts, PyLong_AsSsize_t(index))) ||
        PyBool_Check(shortcut) || !(last_run = PyDict_GetItem(glide->last_runs, node)) ||
        !(names = FIELD(node, outputs)) || !(frees = FIELD(node, frees)) ||
        !PyTuple_Check(names) || !PyTuple_Check(frees) ||
        !(arguments = arguments_of(glide, node)) ||
        !(cooked = cooked_by(glide, shortcut, arguments)) ||
        !(seconds = hold(glide, PyFloat_FromDouble(seconds_now() - started))))
        return 0;
    PyObject *outcome = PyTuple_GET_ITEM(cooked, 0), *timings = PyTuple_GET_ITEM(cooked, 1);
    int is_one = PyTuple_GET_SIZE(outcome) == 1 && PyTuple_GET_SIZE(names) == 1 &&
                 PyUnicode_GetLength(PyTuple_GET_ITEM(names, 0));
    PyObject *result = is_one ? PyTuple_GET_ITEM(outcome, 0) : NULL;
    if (!result || PyLong_AsSsize_t(PyTuple_GET_ITEM(last_run, 1)) < glide->depth ||
        !has_type(glide, result, PyTuple_GET_ITEM(last_run, 0)) ||
        !passes_catches(glide, result, timings)) {
        if (!PyErr_Occurred()) *ready = PyTuple_Pack(4, arguments, outcome, seconds, timings);
        return 0;
    }
    PyObject *values = PyList_GET_ITEM(glide->in_sight, 0);
    if (!record_step(glide, node, last_run, seconds, timings) ||
        PyDict_SetItem(values, PyTuple_GET_ITEM(names, 0), result))
        return 0;
    for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(frees); at++)
        if (PyDict_DelItem(values, PyTuple_GET_ITEM(frees, at))) PyErr_Clear();
    glide->allocations += PyLong_AsSsize_t(PyTuple_GET_ITEM(last_run, 2));
    glide->position++, glide->steps++;
    return 1;
}

static PyObject *glide(PyObject *module, PyObject *arguments) {
    Glide it = {0};
    PyTypeObject *dict = &PyDict_Type, *list = &PyList_Type;
    if (!PyArg_ParseTuple(arguments, "(O!nO!On)(O!O)(OOOd)(O!OOOn)", list, &it.nodes, &it.position,
                          list, &it.in_sight, &it.iteration, &it.depth, list, &it.shortcuts,
                          &it.recipes_class, &it.stops, &it.moving, &it.is_finite, &it.longest,
                          dict, &it.last_runs, &it.trace, &it.op_seconds, &it.primitive_seconds,
                          &it.steps))
        return NULL;
    PyObject *ending = NULL, *type, *traceback;
    Py_ssize_t first = it.position;
    double now = seconds_now(), deadline = now + it.longest;
    for (int goes_on = 1; goes_on && it.position < PyList_GET_SIZE(it.nodes) && now < deadline;) {
        goes_on = take_step(&it, now, &ending);
        while (it.held_count) Py_DECREF(it.held[--it.held_count]);
        now = seconds_now();
    }
    if (PyErr_Occurred()) { /* It is handed over, since the steps before it must still count. */
        PyErr_Fetch(&type, &ending, &traceback);
        PyErr_NormalizeException(&type, &ending, &traceback);
        Py_XDECREF(type);
        Py_XDECREF(traceback);
    }
    return Py_BuildValue("nnN", it.position - first, it.allocations,
                         ending ? ending : Py_NewRef(Py_None));
}
