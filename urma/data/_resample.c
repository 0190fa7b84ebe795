/* The two integer passes of Pillow's RGB resize, in loops that a compiler can vectorise, and its nearest resize.
 *
 * resample.py computes the weights and is the only caller. Every sum is exact, so the bytes are Pillow's.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define BITS 22 /* of a weight, after the point */
#define HALF (1 << (BITS - 1))
#define STRIDE(pixels) ((3 * (pixels) / 16 + 1) * 16) /* whole vectors, with room for the last pixel's waste */
#define INLINE static inline __attribute__((always_inline))
#if defined(__x86_64__) && defined(__GLIBC__)
#define PER_PROCESSOR __attribute__((target_clones("avx2", "default")))
#else
#define PER_PROCESSOR
#endif

/* Red, green, blue, and a lane of waste that the next pixel overwrites. */
typedef int32_t Pixel __attribute__((vector_size(16), aligned(4), may_alias));
typedef int32_t Eight __attribute__((vector_size(32), aligned(4), may_alias));

/* Each of the `count` rows of a table is the first source index, then `taps` weights. */
typedef struct {
    const int32_t *table;
    Py_ssize_t count, taps;
} Axis;

/* A constant number of taps unrolls. */
#define WITH_TAPS(taps, function, ...)                                                                       \
    switch (taps) {                                                                                          \
    case 2: function(__VA_ARGS__, 2); break;                                                                 \
    case 3: function(__VA_ARGS__, 3); break;                                                                 \
    case 4: function(__VA_ARGS__, 4); break;                                                                 \
    case 5: function(__VA_ARGS__, 5); break;                                                                 \
    case 6: function(__VA_ARGS__, 6); break;                                                                 \
    default: function(__VA_ARGS__, taps);                                                                    \
    }

INLINE int32_t level(int32_t sum) {
    const int32_t value = sum >> BITS < 0 ? 0 : sum >> BITS;
    return value > 255 ? 255 : value;
}

INLINE void across(int32_t *sums, const int32_t *row, const int32_t *table, Py_ssize_t count, Py_ssize_t taps) {
    for (Py_ssize_t x = 0; x < count; x++, table += taps + 1) {
        const int32_t *first = row + 3 * (Py_ssize_t)table[0];
        Pixel sum = {HALF, HALF, HALF, HALF};
        for (Py_ssize_t tap = 0; tap < taps; tap++)
            sum += *(const Pixel *)(first + 3 * tap) * table[1 + tap];
        *(Pixel *)(sums + 3 * x) = sum;
    }
}

INLINE void down(int32_t *restrict sums, const int32_t *const *restrict rows, const int32_t *restrict weights,
                 Py_ssize_t count, Py_ssize_t taps) {
    for (Py_ssize_t i = 0; i < count; i += 8) {
        Eight sum = *(const Eight *)(rows[0] + i) * weights[0] + HALF;
        for (Py_ssize_t tap = 1; tap < taps; tap++)
            sum += *(const Eight *)(rows[tap] + i) * weights[tap];
        *(Eight *)(sums + i) = sum;
    }
}

/* Rows go across into a ring as they are needed, so that all the work stays in the cache. */
PER_PROCESSOR static void passes(const uint8_t *restrict in, Py_ssize_t in_bytes, uint8_t *restrict out, Axis x,
                                 Axis y, int32_t *restrict wide, int32_t *ring, const int32_t **rows) {
    const Py_ssize_t bytes = 3 * x.count, stride = STRIDE(x.count);
    int32_t *const last = ring + y.taps * stride;
    Py_ssize_t next = 0;
    for (Py_ssize_t row = 0; row < y.count; row++, y.table += y.taps + 1) {
        const Py_ssize_t first = y.table[0];
        for (; next < first + y.taps; next++) {
            int32_t *sums = ring + next % y.taps * stride;
            for (Py_ssize_t i = 0; i < in_bytes; i++)
                wide[i] = in[next * in_bytes + i];
            WITH_TAPS(x.taps, across, sums, wide, x.table, x.count)
            for (Py_ssize_t i = 0; i < bytes; i++)
                sums[i] = level(sums[i]);
        }
        for (Py_ssize_t tap = 0; tap < y.taps; tap++)
            rows[tap] = ring + (first + tap) % y.taps * stride;
        WITH_TAPS(y.taps, down, last, rows, y.table + 1, bytes)
        for (Py_ssize_t i = 0; i < bytes; i++)
            out[row * bytes + i] = level(last[i]);
    }
}

/* Each label is its first source pixel's, and the weights go unread. */
static void pick(const uint8_t *restrict in, Py_ssize_t in_bytes, uint8_t *restrict out, Axis x, Axis y) {
    for (Py_ssize_t row = 0; row < y.count; row++, out += x.count) {
        const Py_ssize_t first = y.table[row * (y.taps + 1)];
        if (row && first == y.table[(row - 1) * (y.taps + 1)]) {
            memcpy(out, out - x.count, x.count);
            continue;
        }
#pragma GCC unroll 8
        for (Py_ssize_t i = 0; i < x.count; i++)
            out[i] = in[first * in_bytes + x.table[i * (x.taps + 1)]];
    }
}

static int read_axis(Axis *axis, const Py_buffer *table, Py_ssize_t side) {
    if (table->ndim != 2 || table->itemsize != 4 || table->shape[0] < 1 || table->shape[1] < 2)
        return 0;
    *axis = (Axis){table->buf, table->shape[0], table->shape[1] - 1};
    for (Py_ssize_t i = 0, last = 0; i < axis->count; i++) {
        const Py_ssize_t first = axis->table[i * (axis->taps + 1)];
        if (first < last || first + axis->taps > side)
            return 0;
        last = first;
    }
    return 1;
}

static int is_rgb(const Py_buffer *image) {
    return image->ndim == 3 && image->itemsize == 1 && image->shape[2] == 3;
}

static int is_labels(const Py_buffer *image) { return image->ndim == 2 && image->itemsize == 1; }

static PyObject *checked_passes(Py_buffer *in, Py_buffer *out, Py_buffer *columns, Py_buffer *rows) {
    Axis x, y;
    const int labels = is_labels(in) && is_labels(out);
    if (!(labels || (is_rgb(in) && is_rgb(out))) || !read_axis(&x, columns, in->shape[1]) ||
        !read_axis(&y, rows, in->shape[0]) || out->shape[1] != x.count || out->shape[0] != y.count) {
        PyErr_SetString(PyExc_ValueError, "the images and the tables do not fit each other");
        return NULL;
    }
    if (labels) {
        Py_BEGIN_ALLOW_THREADS
        pick(in->buf, in->shape[1], out->buf, x, y);
        Py_END_ALLOW_THREADS
        Py_RETURN_NONE;
    }
    int32_t *wide = calloc(STRIDE(in->shape[1]), sizeof *wide);
    int32_t *ring = calloc(y.taps + 1, STRIDE(x.count) * sizeof *ring); /* and a row for the last sums */
    const int32_t **window = calloc(y.taps, sizeof *window);
    const int allocated = wide && ring && window;
    if (allocated) {
        Py_BEGIN_ALLOW_THREADS
        passes(in->buf, 3 * in->shape[1], out->buf, x, y, wide, ring, window);
        Py_END_ALLOW_THREADS
    }
    free(wide);
    free(window);
    free(ring);
    return allocated ? Py_NewRef(Py_None) : PyErr_NoMemory();
}

static PyObject *resample(PyObject *module, PyObject *arguments) {
    PyObject *arrays[4], *result = NULL;
    Py_buffer views[4];
    int held = 0;
    if (!PyArg_ParseTuple(arguments, "OOOO", &arrays[0], &arrays[1], &arrays[2], &arrays[3]))
        return NULL;
    for (; held < 4; held++)
        if (PyObject_GetBuffer(arrays[held], &views[held], PyBUF_C_CONTIGUOUS | (held == 1 ? PyBUF_WRITABLE : 0)))
            break;
    if (held == 4)
        result = checked_passes(&views[0], &views[1], &views[2], &views[3]);
    while (held--)
        PyBuffer_Release(&views[held]);
    return result;
}

static PyMethodDef methods[] = {{"resample", resample, METH_VARARGS, "resample(image, out, columns, rows)"}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "urma.data._resample", NULL, 0, methods};

PyMODINIT_FUNC PyInit__resample(void) { return PyModuleDef_Init(&definition); }
