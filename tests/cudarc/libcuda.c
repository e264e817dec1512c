// A stand-in for the CUDA 12.0 driver of one Hopper GPU. Copies are real, and kernels are only counted.
// The test that builds it can set VERSION and INIT_STATUS, rename a function away, or ask for a NEWER driver.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#ifndef VERSION
#define VERSION 12000
#endif
#ifndef INIT_STATUS
#define INIT_STATUS 0
#endif

// Callers pass more arguments than most of these take, which the C calling conventions allow.
#define SUCCEEDS(name) int name(void) { return 0; }
#define GIVES(name, type, value) int name(type* out) { *out = (value); return 0; }
#define MAKES(name) GIVES(name, uintptr_t, __atomic_add_fetch(&handles, 16, __ATOMIC_RELAXED))

int kernel_launches, programmatic_launches;
static uintptr_t handles;
static __thread uintptr_t current;

int cuInit(void) { return INIT_STATUS; }
int cuGetErrorName(int code, const char** name) { *name = code == 100 ? "CUDA_ERROR_NO_DEVICE" : "CUDA_ERROR_UNKNOWN"; return 0; }
int cuGetErrorString(int code, const char** text) { return cuGetErrorName(code, text); }
GIVES(cuDriverGetVersion, int, VERSION)
GIVES(cuDeviceGetCount, int, 1)
GIVES(cuDeviceGet, int, 0)
GIVES(cuDeviceTotalMem_v2, size_t, 1 << 30)
int cuDeviceGetName(char* name) { strcpy(name, "Stand-in"); return 0; }
int cuDeviceGetAttribute(int* value, int attribute) {
    enum { CLOCK_KHZ = 13, SMS = 16, MAJOR = 75, SHARED_BYTES = 97 };
    static const int values[256] = {[CLOCK_KHZ] = 1000000, [SMS] = 132, [MAJOR] = 9, [SHARED_BYTES] = 200000};
    *value = values[attribute];
    return 0;
}

GIVES(cuDevicePrimaryCtxRetain, uintptr_t, 8)
GIVES(cuCtxGetCurrent, uintptr_t, current)
int cuCtxSetCurrent(uintptr_t context) { current = context; return 0; }
int cuCtxGetStreamPriorityRange(int* least, int* greatest) { *least = 0, *greatest = -5; return 0; }
SUCCEEDS(cuDevicePrimaryCtxRelease_v2) SUCCEEDS(cuCtxDestroy_v2)

MAKES(cuStreamCreate) SUCCEEDS(cuStreamDestroy_v2) SUCCEEDS(cuStreamSynchronize) SUCCEEDS(cuStreamWaitEvent)
MAKES(cuEventCreate) SUCCEEDS(cuEventDestroy_v2) SUCCEEDS(cuEventRecordWithFlags)
SUCCEEDS(cuEventQuery) SUCCEEDS(cuEventSynchronize)

MAKES(cuModuleLoadDataEx) MAKES(cuModuleGetFunction) SUCCEEDS(cuModuleUnload) SUCCEEDS(cuFuncSetAttribute)
int cuFuncGetAttribute(int* value, int attribute) {
    enum { BLOCK_THREADS = 0, PTX_VERSION = 5 };
    *value = attribute == BLOCK_THREADS ? 1024 : attribute == PTX_VERSION ? 90 : 0;
    return 0;
}

int cuMemAlloc_v2(void** address, size_t bytes) { *address = malloc(bytes); return 0; }
int cuMemFree_v2(void* address) { free(address); return 0; }
int cuMemHostAlloc(void** address, size_t bytes) { *address = malloc(bytes); return 0; }
int cuMemFreeHost(void* address) { free(address); return 0; }
int cuMemsetD8Async(void* address, unsigned char value, size_t bytes) { memset(address, value, bytes); return 0; }

// Work runs as it is issued, which is a legal order. A kernel is a step with no bytes.
struct Step { void *to, *from; size_t bytes; int programmatic; };
struct Graph { size_t count; struct Step steps[64]; };
static __thread struct Graph* capturing;

static int issue(struct Step step) {
    if (capturing) capturing->steps[capturing->count++] = step;
    else if (step.bytes) memcpy(step.to, step.from, step.bytes);
    else kernel_launches++, programmatic_launches += step.programmatic;
    return 0;
}

int cuMemcpyAsync(void* to, void* from, size_t bytes) { return issue((struct Step){to, from, bytes, 0}); }

struct Attribute { int id; uint64_t value[8]; };
struct Config { unsigned sizes[7]; void* stream; struct Attribute* attributes; unsigned count; };
int cuLaunchKernelEx(const struct Config* config) {
    enum { PROGRAMMATIC = 6 };
    struct Step step = {0};
    for (unsigned at = 0; at < config->count; at++) step.programmatic |= config->attributes[at].id == PROGRAMMATIC;
    return issue(step);
}

int cuStreamBeginCapture_v2(void) { capturing = calloc(1, sizeof *capturing); return 0; }
int cuStreamEndCapture(void* stream, struct Graph** graph) { *graph = capturing, capturing = 0; return 0; }
int cuStreamGetCaptureInfo_v2(void* stream, int* status, uint64_t* id, struct Graph** graph, uintptr_t** last, size_t* count) {
    *status = *count = capturing != 0, *id = 1, *graph = capturing, *last = &handles;
    return 0;
}
#ifdef NEWER
int cuStreamGetCaptureInfo_v3(void* stream, int* status, uint64_t* id, struct Graph** graph, uintptr_t** last, void* edges, size_t* count) {
    return cuStreamGetCaptureInfo_v2(stream, status, id, graph, last, count);
}
#endif
int cuGraphGetNodes(struct Graph* graph, void* nodes, size_t* count) { *count = graph->count; return 0; }
int cuGraphInstantiateWithFlags(struct Graph** exec, struct Graph* graph) { *exec = graph; return 0; }
int cuGraphLaunch(struct Graph* graph) {
    for (size_t at = 0; at < graph->count; at++) issue(graph->steps[at]);
    return 0;
}
int cuGraphDestroy(struct Graph* graph) { free(graph); return 0; }
SUCCEEDS(cuGraphNodeGetType) SUCCEEDS(cuGraphUpload) SUCCEEDS(cuGraphExecDestroy)
