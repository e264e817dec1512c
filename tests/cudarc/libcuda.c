// A stand-in for the CUDA 12.0 driver of two Hopper GPUs. Copies are real, and kernels are only counted.
// The test that builds it can set VERSION, CAPABILITY and INIT_STATUS, rename a function away, or ask for a NEWER driver.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#ifndef VERSION
#define VERSION 12000
#endif
#ifndef CAPABILITY
#define CAPABILITY 9
#endif
#ifndef INIT_STATUS
#define INIT_STATUS 0
#endif

// Callers pass more arguments than most of these take, which the C calling conventions allow.
#define SUCCEEDS(name) int name(void) { return 0; }
#define GIVES(name, type, value) int name(type* out) { *out = (value); return 0; }
#define MAKES(name) GIVES(name, uintptr_t, __atomic_add_fetch(&handles, 16, __ATOMIC_RELAXED))

int kernel_launches, programmatic_launches, captures, peers_enabled, dead_contexts_set;
// What kernel launches return.
int launch_status;
static uintptr_t handles;
static __thread uintptr_t current;

// The test sets these: some thread captures in the global mode; what waits and queries return.
int global_capture, wait_status;
int captures_broken, frees, green_contexts_entered;
static __thread int capture_mode;

int cuThreadExchangeStreamCaptureMode(int* mode) { int old = capture_mode; capture_mode = *mode, *mode = old; return 0; }
// The status of a call that is not safe beside a capture.
static int unsafe_call(void) {
    enum { CAPTURE_UNSUPPORTED = 900 };
    return global_capture && capture_mode == 0 ? captures_broken++, CAPTURE_UNSUPPORTED : 0;
}
#define WAITS(name) int name(void) { return unsafe_call() ?: wait_status; }

int cuInit(void) { return INIT_STATUS; }
int cuGetErrorName(int code, const char** name) { *name = code == 100 ? "CUDA_ERROR_NO_DEVICE" : "CUDA_ERROR_UNKNOWN"; return 0; }
int cuGetErrorString(int code, const char** text) { return cuGetErrorName(code, text); }
GIVES(cuDriverGetVersion, int, VERSION)
GIVES(cuDeviceGetCount, int, 2)
int cuDeviceGet(int* device, int ordinal) { *device = ordinal; return 0; }
GIVES(cuDeviceTotalMem_v2, size_t, 1 << 30)
int cuDeviceGetName(char* name) { strcpy(name, "Stand-in"); return 0; }
int cuDeviceGetAttribute(int* value, int attribute) {
    enum { MAX_PITCH = 11, CLOCK_KHZ = 13, SMS = 16, MAJOR = 75, SHARED_BYTES = 97 };
    static const int values[256] = {
        [MAX_PITCH] = 100, [CLOCK_KHZ] = 1000000, [SMS] = 132, [MAJOR] = CAPABILITY, [SHARED_BYTES] = 200000};
    *value = values[attribute];
    return 0;
}

static uintptr_t destroyed;
int cuDevicePrimaryCtxRetain(uintptr_t* context, int device) { *context = 8 + device; return 0; }
GIVES(cuCtxGetCurrent, uintptr_t, current)
int cuCtxSetCurrent(uintptr_t context) {
    green_contexts_entered += context >= 16;
    dead_contexts_set += context && context == destroyed, current = context;
    return 0;
}
int cuCtxGetStreamPriorityRange(int* least, int* greatest) { *least = 0, *greatest = -5; return 0; }
int cuCtxDestroy_v2(uintptr_t context) { destroyed = context, current = current == context ? 0 : current; return 0; }
SUCCEEDS(cuDevicePrimaryCtxRelease_v2)

GIVES(cuDeviceCanAccessPeer, int, 1)
int cuCtxEnablePeerAccess(uintptr_t peer) {
    enum { ALREADY_ENABLED = 704 };
    int bit = 1 << (current - 8), before = peers_enabled;
    peers_enabled |= bit;
    return peer == current ? 1 : before & bit ? ALREADY_ENABLED : 0;
}

#if VERSION >= 12040
struct Resource { unsigned header[24], sms, rest[11]; };
int cuDeviceGetDevResource(int device, struct Resource* all) { all->sms = 132; return 0; }
int cuDevSmResourceSplitByCount(struct Resource* groups, unsigned* count) {
    for (*count = 0; *count < 16; ++*count) groups[*count].sms = 8;
    return 0;
}
int cuDevResourceGenerateDesc(void* description, void* groups, unsigned count) { return count > 1 && VERSION < 12050; }
MAKES(cuGreenCtxCreate) MAKES(cuCtxFromGreenCtx) SUCCEEDS(cuGreenCtxDestroy)
#endif

MAKES(cuStreamCreate) SUCCEEDS(cuStreamDestroy_v2) SUCCEEDS(cuStreamWaitEvent)
int cuStreamSynchronize(void) { return unsafe_call(); }
MAKES(cuEventCreate) SUCCEEDS(cuEventDestroy_v2) SUCCEEDS(cuEventRecordWithFlags)
WAITS(cuEventQuery) WAITS(cuEventSynchronize)

MAKES(cuModuleLoadDataEx) MAKES(cuModuleGetFunction) SUCCEEDS(cuModuleUnload) SUCCEEDS(cuFuncSetAttribute)
int cuFuncGetAttribute(int* value, int attribute) {
    enum { BLOCK_THREADS = 0, PTX_VERSION = 5 };
    *value = attribute == BLOCK_THREADS ? 1024 : attribute == PTX_VERSION ? 90 : 0;
    return 0;
}

GIVES(cuOccupancyMaxActiveBlocksPerMultiprocessor, int, 2) GIVES(cuOccupancyMaxActiveClusters, int, 16)

// Of the last descriptor, which has three dimensions: its type, address, swizzle, promotion, sizes, strides and tile.
uint64_t tensor_map[12];
int tensor_map_status;
int cuTensorMapEncodeTiled(void* map, int type, unsigned rank, uintptr_t address, const uint64_t* sizes, const uint64_t* strides,
                           const unsigned* tile, const unsigned* steps, int interleave, int swizzle, int promotion) {
    uint64_t given[] = {type, address, swizzle, promotion, sizes[0], sizes[1], sizes[2], strides[0], strides[1], tile[0], tile[1], tile[2]};
    memcpy(tensor_map, given, sizeof given);
    return (uintptr_t)map % 64 || rank != 3 || steps[2] != 1 || interleave ? 1 : tensor_map_status;
}

// The last of these attributes that a launch or a node was given. The cluster's sizes are its digits.
int cooperative, cluster;
static int note_attribute(int id, const int* value) {
    enum { COOPERATIVE = 2, CLUSTER = 4 };
    if (id == COOPERATIVE) cooperative = *value;
    if (id == CLUSTER) cluster = 100 * value[0] + 10 * value[1] + value[2];
    return 0;
}

int cuMemAlloc_v2(void** address, size_t bytes) { *address = malloc(bytes); return unsafe_call(); }
int cuMemFree_v2(void* address) { frees++, free(address); return unsafe_call(); }
int cuMemHostAlloc(void** address, size_t bytes) { *address = malloc(bytes); return unsafe_call(); }
int cuMemFreeHost(void* address) { frees++, free(address); return unsafe_call(); }
int cuMemsetD8Async(void* address, unsigned char value, size_t bytes) { memset(address, value, bytes); return 0; }

// Work runs as it is issued, which is a legal order. A kernel is a step with no bytes.
struct Step { char *to, *from; size_t bytes; int programmatic, on_host; };
struct Graph { size_t count; struct Step steps[64]; };
static __thread struct Graph* capturing;
static __thread int invalidated;

static int issue(struct Step step) {
    enum { CAPTURE_INVALIDATED = 901 };
    if (!step.bytes && launch_status) return invalidated = launch_status == CAPTURE_INVALIDATED, launch_status;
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
    for (unsigned at = 0; at < config->count; at++) note_attribute(config->attributes[at].id, (int*)config->attributes[at].value);
    return issue(step);
}

int cuStreamBeginCapture_v2(void) { captures++, invalidated = 0, capturing = calloc(1, sizeof *capturing); return 0; }
int cuStreamEndCapture(void* stream, struct Graph** graph) { *graph = capturing, capturing = 0; return 0; }
int cuStreamGetCaptureInfo_v2(void* stream, int* status, uint64_t* id, struct Graph** graph, uintptr_t** last, size_t* count) {
    *count = capturing != 0, *status = *count + (*count && invalidated), *id = 1, *graph = capturing, *last = &handles;
    return 0;
}
#ifdef NEWER
int cuStreamGetCaptureInfo_v3(void* stream, int* status, uint64_t* id, struct Graph** graph, uintptr_t** last, void* edges, size_t* count) {
    return cuStreamGetCaptureInfo_v2(stream, status, id, graph, last, count);
}
#endif

// For each node of the graph that was last built by hand, a bit for each node that it depends on. A node's handle is
// its number, counting from 1.
unsigned node_edges[32];

static int add_node(uintptr_t* node, struct Graph* graph, const uintptr_t* after, size_t count, struct Step step) {
    unsigned* edges = &node_edges[graph->count];
    for (*edges = 0; count--; *edges |= 1 << (after[count] - 1))
        if (*edges >> (after[count] - 1) & 1) return 1;
    graph->steps[graph->count++] = step;
    *node = graph->count;
    return 0;
}
int cuGraphCreate(struct Graph** graph) { *graph = calloc(1, sizeof **graph); return 0; }
int cuGraphAddKernelNode_v2(uintptr_t* node, struct Graph* graph, const uintptr_t* after, size_t count) {
    return add_node(node, graph, after, count, (struct Step){0});
}
struct Side { size_t origin[4]; int memory_type; char *host, *device; size_t rest[4]; };
struct Copy { struct Side from, to; size_t bytes, rows; };
int cuGraphAddMemcpyNode(uintptr_t* node, struct Graph* graph, const uintptr_t* after, size_t count, struct Copy* copy) {
    return copy->rows != 1 || add_node(node, graph, after, count, (struct Step){copy->to.device, copy->from.device, copy->bytes, 0});
}
#ifdef NEWER
int cuGraphAddDependencies_v2(struct Graph* graph, const uintptr_t* from, const uintptr_t* to, const char* edge) {
    node_edges[*to - 1] |= 1 << (*from - 1);
    graph->steps[*to - 1].programmatic = edge[0] == 1 && edge[2] == 1;
    return 0;
}
#endif
int cuGraphKernelNodeSetAttribute(uintptr_t node, int id, const int* value) { return note_attribute(id, value); }
// The child has one step.
int cuGraphAddChildGraphNode(uintptr_t* node, struct Graph* graph, const uintptr_t* after, size_t count, struct Graph* child) {
    return graph == capturing ? issue(child->steps[0]) : add_node(node, graph, after, count, child->steps[0]);
}
int cuStreamUpdateCaptureDependencies(void* stream, void* nodes, size_t count, unsigned flags) { return !capturing || flags != 1; }

int cuLaunchHostFunc(void) { return issue((struct Step){.on_host = 1}); }

// Here a node's handle is its step. An instantiated graph is the graph itself, and no node has edges.
int cuGraphGetNodes(struct Graph* graph, struct Step** nodes, size_t* count) {
    for (*count = 0; *count < graph->count; ++*count)
        if (nodes) nodes[*count] = &graph->steps[*count];
    return 0;
}
int cuGraphNodeGetType(struct Step* node, int* kind) { *kind = node->on_host ? 3 : node->bytes > 0; return 0; }
int cuGraphNodeGetDependencies(struct Step* node, void* from, size_t* count) { *count = 0; return 0; }
int cuGraphMemcpyNodeGetParams(struct Step* node, struct Copy* copy) {
    if ((uintptr_t)node <= handles + 64) return 1; // It is a handle of the other kind.
    copy->to.device = node->to, copy->from.device = node->from, copy->bytes = node->bytes;
    return 0;
}
int cuGraphExecMemcpyNodeSetParams(struct Graph* exec, struct Step* node, struct Copy* copy) {
    if (node < exec->steps || node >= exec->steps + exec->count) return 1;
    *node = (struct Step){copy->to.device, copy->from.device, copy->bytes};
    return 0;
}
int cuGraphInstantiateWithFlags(struct Graph** exec, struct Graph* graph) { *exec = graph; return 0; }
int cuGraphLaunch(struct Graph* graph) {
    for (size_t at = 0; at < graph->count; at++) issue(graph->steps[at]);
    return 0;
}
int cuGraphDestroy(struct Graph* graph) { free(graph); return 0; }
SUCCEEDS(cuGraphExecDestroy)
