// Tile-major storage: the tiles are in column-major order, and so are each tile's elements.
// With one tile, that is plain column-major storage. Both kernels take a thread for each element.
__device__ size_t place(size_t row, size_t column, size_t n, size_t tile) {
    return (column / tile * (n / tile) + row / tile) * tile * tile + column % tile * tile + row % tile;
}

// A is dense and symmetric, and its diagonal makes it positive definite.
extern "C" __global__ void generate(double* a, unsigned n, unsigned tile) {
    const unsigned at = blockIdx.x * blockDim.x + threadIdx.x, row = at % n, column = at / n;
    if (column < n) a[place(row, column, n, tile)] = row == column ? n : sin((row + 1.0) * (column + 1.0));
}

extern "C" __global__ void lower_triangle(const double* tiles, double* l, unsigned n, unsigned tile) {
    const unsigned at = blockIdx.x * blockDim.x + threadIdx.x, row = at % n, column = at / n;
    if (column < n) l[at] = row >= column ? tiles[place(row, column, n, tile)] : 0.0;
}
