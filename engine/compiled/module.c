/* The kernels as Python functions. Their callers in this package check dtypes and shapes. */

#include <Python.h>
#include <cpuid.h>

#include "gliding.h"
#include "kernels.h"

static const Kernels *kernels, *integer_kernels;

/* The buffers that one call has borrowed. */
typedef struct {
    Py_buffer buffers[MAX_REGISTERS + 1];
    int count;
} Loans;

static Py_buffer *borrow(Loans *loans, PyObject *array, int flags) {
    Py_buffer *buffer = &loans->buffers[loans->count];
    if (PyErr_Occurred() || PyObject_GetBuffer(array, buffer, flags)) return NULL;
    loans->count++;
    return buffer;
}

static int has_few_axes(const Py_buffer *buffer) {
    if (buffer && buffer->ndim > MAX_RANK) PyErr_SetString(PyExc_ValueError, "too many axes");
    return !PyErr_Occurred();
}

static void borrow_view(Loans *loans, PyObject *array, View *view) {
    Py_buffer *buffer = borrow(loans, array, PyBUF_STRIDES);
    if (!has_few_axes(buffer)) return;
    *view = (View){buffer->buf, buffer->ndim, buffer->itemsize, .is_half = buffer->itemsize == 2};
    for (int axis = 0; axis < view->rank; axis++)
        view->shape[axis] = buffer->shape[axis], view->strides[axis] = buffer->strides[axis];
}

/* Ends a call, and gives what the kernel saw. */
static PyObject *give_back(Loans *loans, int seen) {
    while (loans->count) PyBuffer_Release(&loans->buffers[--loans->count]);
    if (seen & OUT_OF_MEMORY) return PyErr_NoMemory();
    return PyErr_Occurred() ? NULL : PyLong_FromLong(seen);
}

static PyObject *run_product(Loans *loans, Product *product, PyObject *left, PyObject *result,
                             int threads) {
    borrow_view(loans, left, &product->left);
    Py_buffer *results = borrow(loans, result, PyBUF_CONTIG);
    if (!results) return give_back(loans, 0);
    int batch_rank = product->left.rank - 2;
    product->result = results->buf;
    product->batch = 1;
    for (int axis = 0; axis < batch_rank; axis++) product->batch *= product->left.shape[axis];
    product->rows = product->left.shape[batch_rank];
    product->terms = product->left.shape[batch_rank + 1];
    product->columns = results->len / sizeof(float) / (product->batch * product->rows);
    Py_BEGIN_ALLOW_THREADS
    if (product->left.width == 1) integer_kernels->multiply_levels(product, threads);
    else kernels->multiply(product, threads);
    Py_END_ALLOW_THREADS
    return give_back(loans, product->seen);
}

static PyObject *multiply(PyObject *module, PyObject *arguments) {
    PyObject *left, *right, *result;
    int threads;
    if (!PyArg_ParseTuple(arguments, "OOOi", &left, &right, &result, &threads)) return NULL;
    Loans loans;
    loans.count = 0;
    Product product = {0};
    borrow_view(&loans, right, &product.right);
    return run_product(&loans, &product, left, result, threads);
}

static void borrow_zeros(Loans *loans, PyObject *array, Zeros *zeros) {
    Py_buffer *buffer = borrow(loans, array, PyBUF_ND);
    if (buffer) zeros->points = buffer->buf, zeros->count = buffer->len / sizeof(int32_t);
}

static PyObject *multiply_levels(PyObject *module, PyObject *arguments) {
    PyObject *left, *right, *left_zeros, *right_zeros, *result;
    Product product = {0};
    int threads;
    if (!PyArg_ParseTuple(arguments, "(OOp)(OOp)Oi", &left, &left_zeros,
                          &product.left_zeros.is_signed, &right, &right_zeros,
                          &product.right_zeros.is_signed, &result, &threads))
        return NULL;
    Loans loans;
    loans.count = 0;
    borrow_view(&loans, right, &product.right);
    borrow_zeros(&loans, left_zeros, &product.left_zeros);
    borrow_zeros(&loans, right_zeros, &product.right_zeros);
    return run_product(&loans, &product, left, result, threads);
}

static PyObject *multiply_packed(PyObject *module, PyObject *arguments) {
    PyObject *left, *arrays[3], *result;
    int threads, bits;
    if (!PyArg_ParseTuple(arguments, "OOOOOii", &left, &arrays[0], &arrays[1], &arrays[2], &result,
                          &threads, &bits))
        return NULL;
    Loans loans;
    loans.count = 0;
    for (int at = 0; at < 3; at++)
        if (!borrow(&loans, arrays[at], PyBUF_ND)) return give_back(&loans, 0);
    Py_buffer *levels = &loans.buffers[0], *scales = levels + 1, *zeros = levels + 2;
    Packed packed = {levels->buf, scales->buf, zeros->buf, levels->shape[1], levels->shape[2],
                     .has_one_zero = zeros->len == sizeof(float), .bits = bits};
    Product product = {.packed = &packed};
    return run_product(&loans, &product, left, result, threads);
}

/* A row of `array` is one of blocks. */
static Blocks borrow_blocks(Loans *loans, PyObject *array, int type) {
    Py_buffer *buffer = borrow(loans, array, PyBUF_ND);
    return buffer ? (Blocks){buffer->buf, buffer->len / buffer->shape[0], type} : (Blocks){0};
}

static PyObject *multiply_blocks(PyObject *module, PyObject *arguments) {
    PyObject *left, *array, *result;
    int threads, type;
    if (!PyArg_ParseTuple(arguments, "OOiOi", &left, &array, &type, &result, &threads)) return NULL;
    Loans loans;
    loans.count = 0;
    Blocks blocks = borrow_blocks(&loans, array, type);
    Product product = {.blocks = &blocks};
    return run_product(&loans, &product, left, result, threads);
}

static PyObject *unpack_blocks(PyObject *module, PyObject *arguments) {
    PyObject *array, *result;
    int type;
    if (!PyArg_ParseTuple(arguments, "OiO", &array, &type, &result)) return NULL;
    Loans loans;
    loans.count = 0;
    Blocks blocks = borrow_blocks(&loans, array, type);
    Py_buffer *results = borrow(&loans, result, PyBUF_CONTIG);
    if (results) kernels->unpack_blocks(&blocks, 0, 0, results->len / sizeof(float), results->buf);
    return give_back(&loans, 0);
}

#define SWEEP(x) &x.size, &x.taps, &x.stride, &x.dilation, &x.low, &x.positions

static PyObject *convolve_depthwise(PyObject *module, PyObject *arguments) {
    PyObject *arrays[3];
    atomic_int seen = 0;
    Depthwise job = {.seen = &seen};
    int threads;
    if (!PyArg_ParseTuple(arguments, "OOO(llllll)(llllll)i", &arrays[0], &arrays[1], &arrays[2],
                          SWEEP(job.down), SWEEP(job.across), &threads))
        return NULL;
    Loans loans;
    loans.count = 0;
    for (int at = 0; at < 3; at++)
        if (!borrow(&loans, arrays[at], at < 2 ? PyBUF_ND : PyBUF_CONTIG))
            return give_back(&loans, 0);
    Py_buffer *images = &loans.buffers[0];
    job.images = images->buf, job.filters = images[1].buf, job.result = images[2].buf;
    job.batch = images->shape[0], job.channels = images->shape[3];
    Py_BEGIN_ALLOW_THREADS
    seen |= kernels->convolve_depthwise(&job, threads);
    Py_END_ALLOW_THREADS
    return give_back(&loans, seen);
}

/* Stretches a view to the result's shape, in as few axes as will do. */
static void broadcast(View *view, const Py_buffer *result) {
    View given = *view;
    view->rank = 0;
    for (int axis = 0; axis < result->ndim; axis++) {
        int own = axis - (result->ndim - given.rank), last = view->rank - 1;
        long length = result->shape[axis];
        long stride = own < 0 || given.shape[own] == 1 ? 0 : given.strides[own];
        if (length == 1) continue;
        if (last >= 0 && view->strides[last] == stride * length)
            view->shape[last] *= length, view->strides[last] = stride;
        else
            view->shape[view->rank] = length, view->strides[view->rank++] = stride;
    }
    if (!view->rank) view->rank = 1, view->shape[0] = 1, view->strides[0] = 0;
}

static PyObject *run_chain(PyObject *module, PyObject *arguments) {
    PyObject *steps, *operands, *result;
    int threads;
    if (!PyArg_ParseTuple(arguments, "SO!Oi", &steps, &PyTuple_Type, &operands, &result, &threads))
        return NULL;
    Chain chain;
    chain.steps = (const Step *)PyBytes_AS_STRING(steps);
    chain.step_count = PyBytes_GET_SIZE(steps) / sizeof(Step);
    chain.operand_count = PyTuple_GET_SIZE(operands);
    atomic_init(&chain.seen, 0);
    if (chain.operand_count + chain.step_count > MAX_REGISTERS)
        return PyErr_Format(PyExc_ValueError, "the chain is too long");
    Loans loans;
    loans.count = 0;
    for (int at = 0; at < chain.operand_count; at++)
        borrow_view(&loans, PyTuple_GET_ITEM(operands, at), &chain.operands[at]);
    Py_buffer *results = borrow(&loans, result, PyBUF_CONTIG);
    if (!has_few_axes(results)) return give_back(&loans, 0);
    for (int at = 0; at < chain.operand_count; at++) broadcast(&chain.operands[at], results);
    chain.result = results->buf;
    chain.size = results->len / results->itemsize;
    Py_BEGIN_ALLOW_THREADS
    kernels->run_chain(&chain, threads);
    Py_END_ALLOW_THREADS
    return give_back(&loans, chain.seen);
}

static PyObject *fold_rows(PyObject *module, PyObject *arguments) {
    PyObject *array, *result;
    int operation, threads, seen;
    if (!PyArg_ParseTuple(arguments, "iOOi", &operation, &array, &result, &threads)) return NULL;
    Loans loans;
    loans.count = 0;
    Py_buffer *given = borrow(&loans, array, PyBUF_ND);
    Py_buffer *results = borrow(&loans, result, PyBUF_CONTIG);
    if (!results) return give_back(&loans, 0);
    long rows = results->len / sizeof(float);
    Fold fold = {given->buf, results->buf, rows, given->len / results->len, operation};
    Py_BEGIN_ALLOW_THREADS
    seen = kernels->fold_rows(&fold, threads);
    Py_END_ALLOW_THREADS
    return give_back(&loans, seen);
}

enum { SURVEY_BYTES = 1 << 18 };

typedef struct {
    Py_buffer buffer;
    atomic_int seen;
} Survey;

static void survey_task(void *any, long index, float *scratch) {
    Survey *job = any;
    long start = index * SURVEY_BYTES, bytes = MIN(SURVEY_BYTES, job->buffer.len - start);
    int width = job->buffer.itemsize;
    int seen = kernels->survey((char *)job->buffer.buf + start, bytes / width, width == 2);
    if (seen) job->seen |= seen;
}

static PyObject *survey(PyObject *module, PyObject *arguments) {
    PyObject *array;
    int threads;
    Survey job = {0};
    if (!PyArg_ParseTuple(arguments, "Oi", &array, &threads)) return NULL;
    if (PyObject_GetBuffer(array, &job.buffer, PyBUF_ND)) return NULL;
    job.seen |= run_tasks(survey_task, &job, PIECES(job.buffer.len, SURVEY_BYTES), threads);
    PyBuffer_Release(&job.buffer);
    return PyLong_FromLong(job.seen);
}

/* A wrong integer product would pass for a fault of the model, so the kernel first shows that it
 * gives what a plain loop gives, on sizes that leave a remainder everywhere. */
static int multiplies_exactly(const Kernels *tried) {
    enum { ROWS = 9, TERMS = 71, COLUMNS = 83 };
    uint8_t left[ROWS][TERMS], right[TERMS][COLUMNS];
    int32_t result[ROWS][COLUMNS], left_zero = 3, right_zero = 250;
    for (int at = 0; at < ROWS * TERMS; at++) left[at / TERMS][at % TERMS] = at * 37 % 257;
    for (int at = 0; at < TERMS * COLUMNS; at++) right[at / COLUMNS][at % COLUMNS] = at * 91 % 263;
    Product product = {
        .left = {(char *)left, 2, 1, .shape = {ROWS, TERMS}, .strides = {TERMS, 1}},
        .right = {(char *)right, 2, 1, .shape = {TERMS, COLUMNS}, .strides = {COLUMNS, 1}},
        .left_zeros = {&left_zero, 1}, .right_zeros = {&right_zero, 1},
        .result = (float *)result, .batch = 1, .rows = ROWS, .terms = TERMS, .columns = COLUMNS,
    };
    tried->multiply_levels(&product, 1);
    for (int at = 0; at < ROWS * COLUMNS && !product.seen; at++) {
        int32_t row = at / COLUMNS, column = at % COLUMNS, sum = 0;
        for (int term = 0; term < TERMS; term++)
            sum += (left[row][term] - left_zero) * (right[term][column] - right_zero);
        if (sum != result[row][column]) return 0;
    }
    return !product.seen;
}

static PyObject *choose(PyObject *module, PyObject *arguments) {
    int most_lanes;
    if (!PyArg_ParseTuple(arguments, "i", &most_lanes)) return NULL;
    unsigned a, b, features = 0, d;
    __get_cpuid(1, &a, &b, &features, &d);
    if (!__builtin_cpu_supports("avx2") || !(features & bit_FMA) || !(features & bit_F16C))
        Py_RETURN_NONE;
    int is_wide = most_lanes >= 16 && __builtin_cpu_supports("avx512f");
    kernels = is_wide ? &avx512_kernels : &avx2_kernels;
    int has_vnni = is_wide && __builtin_cpu_supports("avx512bw") &&
                   __builtin_cpu_supports("avx512vnni") && multiplies_exactly(kernels);
    integer_kernels = has_vnni ? kernels : &avx2_kernels;
    return PyUnicode_FromFormat("%s%s", kernels->name, has_vnni ? " VNNI" : "");
}

static PyMethodDef functions[] = {
    {"choose", choose, METH_VARARGS,
     "choose(most_lanes): picks and names the widest kernels that this processor runs. Call it "
     "first, and nothing else if it gives None."},
    {"multiply", multiply, METH_VARARGS, "multiply(left, right, result, threads)"},
    {"multiply_levels", multiply_levels, METH_VARARGS,
     "multiply_levels((left, zeros, is_signed), (right, zeros, is_signed), result, threads)"},
    {"multiply_packed", multiply_packed, METH_VARARGS,
     "multiply_packed(left, levels, scales, zeros, result, threads, bits)"},
    {"multiply_blocks", multiply_blocks, METH_VARARGS,
     "multiply_blocks(left, blocks, type, result, threads)"},
    {"unpack_blocks", unpack_blocks, METH_VARARGS, "unpack_blocks(blocks, type, result)"},
    {"convolve_depthwise", convolve_depthwise, METH_VARARGS,
     "convolve_depthwise(images, filters, result, down, across, threads)"},
    {"run_chain", run_chain, METH_VARARGS, "run_chain(steps, operands, result, threads)"},
    {"fold_rows", fold_rows, METH_VARARGS, "fold_rows(operation, array, result, threads)"},
    {"survey", survey, METH_VARARGS, "survey(array, threads): 0 if all of it is finite"},
    {"glide", glide, METH_VARARGS, "glide(frame, shortcuts, limits, ledgers)"},
    {0},
};

static PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "_kernels", .m_methods = functions};

PyMODINIT_FUNC PyInit__kernels(void) {
    WORDS(INTERN)
    return PyModule_Create(&module);
}
