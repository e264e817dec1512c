// The stages of image_pipeline.toml. All arithmetic is on integers, so every machine gives the same bytes.
#include <cudag.cuh>

typedef unsigned char u8;

__device__ int clamp_to(int value, int low, int high) { return min(max(value, low), high); }

// The image's border is repeated outwards.
__device__ int pixel(const u8* image, int x, int y, int width, int height) {
    return image[clamp_to(y, 0, height - 1) * width + clamp_to(x, 0, width - 1)];
}

extern "C" __global__ void to_gray(const u8* rgb, u8* gray, int pixels) {
    cudag_wait();
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < pixels) gray[i] = (77 * rgb[3 * i] + 150 * rgb[3 * i + 1] + 29 * rgb[3 * i + 2]) >> 8;
}

// A binomial filter of five taps, (dx, dy) apart.
extern "C" __global__ void blur(const u8* from, u8* to, int width, int height, int dx, int dy) {
    cudag_wait();
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= width || y >= height) return;
    const int weights[5] = {1, 4, 6, 4, 1};
    int sum = 8;
    for (int tap = -2; tap <= 2; tap++) sum += weights[tap + 2] * pixel(from, x + tap * dx, y + tap * dy, width, height);
    to[y * width + x] = sum >> 4;
}

extern "C" __global__ void sobel(const u8* gray, u8* edges, int width, int height) {
    cudag_wait();
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= width || y >= height) return;
    int across = 0, down = 0;
    for (int side = -1; side <= 1; side++) {
        int weight = side == 0 ? 2 : 1;
        across += weight * (pixel(gray, x + 1, y + side, width, height) - pixel(gray, x - 1, y + side, width, height));
        down += weight * (pixel(gray, x + side, y + 1, width, height) - pixel(gray, x + side, y - 1, width, height));
    }
    edges[y * width + x] = (abs(across) + abs(down)) >> 3;
}

// Adds to `counts`, which has 256 bins.
extern "C" __global__ void histogram(const u8* gray, unsigned* counts, int pixels) {
    cudag_wait();
    __shared__ unsigned own[256];
    for (int bin = threadIdx.x; bin < 256; bin += blockDim.x) own[bin] = 0;
    __syncthreads();
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < pixels; i += gridDim.x * blockDim.x) atomicAdd(&own[gray[i]], 1u);
    __syncthreads();
    for (int bin = threadIdx.x; bin < 256; bin += blockDim.x) atomicAdd(&counts[bin], own[bin]);
}

// The table that equalizes the histogram. One block of 256 threads.
extern "C" __global__ void equalize(const unsigned* counts, u8* levels, int pixels) {
    cudag_wait();
    unsigned long long darker = 0;
    for (unsigned bin = 0; bin <= threadIdx.x; bin++) darker += counts[bin];
    levels[threadIdx.x] = darker * 255 / pixels;
}

// An unsharp mask of `sharpen` sixteenths, equalized, with the edges laid over it.
extern "C" __global__ void blend(const u8* gray, const u8* blurred, const u8* edges, const u8* levels, u8* result,
                                 int pixels, u8 sharpen) {
    cudag_wait();
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= pixels) return;
    int sharp = clamp_to(gray[i] + (gray[i] - blurred[i]) * sharpen / 16, 0, 255);
    result[i] = (3 * levels[sharp] + edges[i]) >> 2;
}
