/* What the module hands to the kernels. Strides are in bytes. */

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

#if !defined(__x86_64__) || !defined(__GNUC__)
#error "The compiled kernels need x86-64, and GCC or Clang. Without them graphdbg uses NumPy's."
#endif

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define PIECES(length, piece) (((length) + (piece) - 1) / (piece))

enum { MAX_RANK = 8, MAX_REGISTERS = 48, SCRATCH_FLOATS = 1 << 17 };

/* What a kernel met, as bits of `seen`. */
enum { HAS_INF = 1, HAS_NAN = 2, OUT_OF_MEMORY = 4 };

/* An array of float32 or float16, or of the integers that a kernel says it takes. */
typedef struct {
    char *data;
    int rank, width, is_half;
    long shape[MAX_RANK], strides[MAX_RANK];
} View;

/* Weights of 4 or 8 bits as [column, block, byte], with scales and zeros as [column, block]. */
typedef struct {
    const uint8_t *levels;
    const float *scales, *zeros;
    long blocks, block_bytes;
    int has_one_zero, bits;
} Packed;

/* In the order of COMPILED_TYPES in formats/gguf/blocks.py. */
enum { Q8_0, Q4_0, Q5_0, Q4_K, Q5_K, Q6_K, BF16 };

/* Weights in ggml's blocks, with a row of them for each column of the result. */
typedef struct {
    const uint8_t *data;
    long row_bytes;
    int type;
} Blocks;

/* Of 8-bit integers: one zero point, or one for each row of the left or column of the right. */
typedef struct {
    const int32_t *points;
    long count;
    int is_signed;
} Zeros;

/* result[*batch, row, column] = left[*batch, row, term] x right[*batch, term, column].
 * In a convolution, right has three axes of terms and two of columns. */
typedef struct {
    View left, right;
    const Packed *packed;          /* In place of right. */
    const Blocks *blocks;          /* Or these are. */
    Zeros left_zeros, right_zeros; /* Only for 8-bit integers, whose result is int32. */
    float *result;
    long batch, rows, terms, columns;
    atomic_int seen;
} Product;

/* In the order of OPERATIONS in chains.py. */
enum { COPY, ADD, SUBTRACT, MULTIPLY, DIVIDE, MAXIMUM, SQUARE, CUBE, NEGATE, SQRT, EXP, TANH,
       LOGISTIC, ERF, ROUND, CLAMP, FROM_UINT8, FROM_INT8, FROM_INT32,
       DEQUANTIZE_UINT8, DEQUANTIZE_INT8, QUANTIZE_UINT8, QUANTIZE_INT8, SELECT };

/* The registers are the chain's operands, then the results of its steps. */
typedef struct {
    uint8_t operation, x, y, is_half : 1, z : 7;
} Step;

/* Elementwise steps. Every operand has been broadcast to the size of the result; one of bytes has
 * that size already. */
typedef struct {
    View operands[MAX_REGISTERS];
    const Step *steps;
    int operand_count, step_count;
    char *result;
    long size;
    atomic_int seen;
} Chain;

/* ADD or MAXIMUM along each row of a float32 matrix. */
typedef struct {
    const float *data;
    float *result;
    long rows, length;
    int operation;
} Fold;

/* As in primitives/windows.py. */
typedef struct {
    long size, taps, stride, dilation, low, positions;
} Sweep;

/* Images and result are [batch, row, column, channel], and the filters [row, column, channel]. */
typedef struct {
    const float *images, *filters;
    float *result;
    long batch, channels;
    Sweep down, across;
    atomic_int *seen;
} Depthwise;

typedef struct {
    const char *name;
    void (*multiply)(Product *, int threads);
    void (*multiply_levels)(Product *, int threads);
    void (*run_chain)(Chain *, int threads);
    int (*fold_rows)(Fold *, int threads);
    int (*survey)(const char *data, long size, int is_half);
    void (*unpack_blocks)(const Blocks *, long row, long first, long count, float *to);
    int (*convolve_depthwise)(Depthwise *, int threads);
} Kernels;

extern const Kernels avx2_kernels, avx512_kernels;

/* Calls task(job, index, scratch) for every index below count, on at most so many threads.
 * Gives 0, or OUT_OF_MEMORY. */
typedef void Task(void *job, long index, float *scratch);
int run_tasks(Task *task, void *job, long count, int threads);
