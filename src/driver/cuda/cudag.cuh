// The helper for kernels that opt in to programmatic launch.
#pragma once

// Waits until every task ahead of this one has ended, then lets the kernels behind it begin to launch.
// Every thread must call it before it touches memory. Do not read that memory through `const __restrict__`
// pointers or `__ldg`: the compiler may move such loads above the wait.
__device__ __forceinline__ void cudag_wait() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}
