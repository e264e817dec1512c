#define EACH(at, len) for (unsigned at = blockIdx.x * blockDim.x + threadIdx.x; at < (len); at += gridDim.x * blockDim.x)

extern "C" __global__ void scale(const unsigned* x, unsigned* y, unsigned a, unsigned len) {
    EACH(at, len) y[at] = a * x[at];
}

extern "C" __global__ void add(const unsigned* x, unsigned* total, unsigned len) {
    EACH(at, len) total[at] += x[at];
}

extern "C" __global__ void trap_if(unsigned bad) {
    if (bad) __trap();
}

// Counts the launch's blocks.
extern "C" __global__ void count_blocks(unsigned* count) {
    if (threadIdx.x == 0) atomicAdd(count, 1u);
}

struct Plain {
    unsigned short low, high;
    unsigned word;
};

struct Inner {
    unsigned char byte;
    unsigned long long wide;
};

struct Outer {
    unsigned char first;
    unsigned long long* seen;
    const unsigned* nothing;
    unsigned short gain;
    Inner inner;
    unsigned last;
};

// Writes down each value that it was given.
extern "C" __global__ void report(signed char small, Outer outer, Plain plain, const unsigned* nothing, double real) {
    const unsigned long long values[] = {
        (unsigned long long)-small, outer.first, (unsigned long long)outer.nothing, outer.gain, outer.inner.byte,
        outer.inner.wide, outer.last, plain.low, plain.high, plain.word, (unsigned long long)nothing,
        (unsigned long long)real,
    };
    for (int at = 0; at < 12; at++) outer.seen[at] = values[at];
}

// One block turns `len` elements round, through shared memory.
extern "C" __global__ void reverse(unsigned* x, unsigned len) {
    extern __shared__ unsigned staged[];
    EACH(at, len) staged[at] = x[at];
    __syncthreads();
    EACH(at, len) x[at] = staged[len - 1 - at];
}

extern "C" __global__ void __launch_bounds__(64) narrow() {}
