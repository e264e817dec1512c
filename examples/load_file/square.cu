extern "C" __global__ void square(float* x, float gain) {
    const unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
    x[at] = (gain * x[at]) * (gain * x[at]);
}
