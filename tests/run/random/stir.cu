#include <cudag.cuh>

// It reads, lingers and then writes, so that a missed edge on either side has time to show.
extern "C" __global__ void stir(const unsigned* from, unsigned* to, unsigned len, unsigned salt, unsigned keep) {
    cudag_wait();
    const unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
    if (at >= len) return;
    const unsigned old = keep ? *(volatile unsigned*)(to + at) : 0u;
    const unsigned source = *(const volatile unsigned*)(from + len - 1 - at);
    const long long start = clock64();
    while (clock64() - start < (len % 4) * 4000) {}
    to[at] = old * 31u + source * 2654435761u + salt + at;
}
