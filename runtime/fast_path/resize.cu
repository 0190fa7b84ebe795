/* Pillow's resize in integers, with one thread for each byte of the result. Every sum is exact.
 *
 * resize.py fills the Job, with the tables of urma/data/resample.py. A table of one tap gives the nearest
 * resize, of bytes of any type. After a change, run scripts/resize_kernel.py to write resize.ptx.
 */
#define BITS 22 /* of a weight, after the point */
#define HALF (1 << (BITS - 1))

/* Each of the `count` rows of a table is the first source index, then `taps` weights. Strides are in bytes. */
struct Axis {
    const int *table;
    long long count, taps, source_stride, target_stride;
};

struct Job {
    const unsigned char *source;
    unsigned char *target;
    long long channels, source_stride, target_stride;
    Axis first, second; /* in the order of the passes, since the first is rounded to bytes */
};

static __device__ int level(int sum) { return sum < 0 ? 0 : sum >> BITS > 255 ? 255 : sum >> BITS; }

extern "C" __global__ void resize(const Job job) {
    const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
    const unsigned channel = index % (unsigned)job.channels, pixel = index / (unsigned)job.channels;
    const unsigned i = pixel % (unsigned)job.first.count, j = pixel / (unsigned)job.first.count;
    if (j >= job.second.count)
        return;
    const int *first = job.first.table + i * (job.first.taps + 1);
    const int *second = job.second.table + j * (job.second.taps + 1);
    const unsigned char *line = job.source + channel * job.source_stride + first[0] * job.first.source_stride +
                                second[0] * job.second.source_stride;
    int total = HALF;
#pragma unroll 1
    for (int b = 1; b <= (int)job.second.taps; b++, line += job.second.source_stride) {
        const unsigned char *value = line;
        int sum = HALF;
#pragma unroll 1
        for (int a = 1; a <= (int)job.first.taps; a++, value += job.first.source_stride)
            sum += *value * first[a];
        total += level(sum) * second[b];
    }
    job.target[channel * job.target_stride + i * job.first.target_stride + j * job.second.target_stride] =
        (unsigned char)level(total);
}
