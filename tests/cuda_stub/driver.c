/* A CUDA driver that executes nothing. It writes each module's PTX to $STUB_PTX_DIRECTORY.
 *
 * With $STUB_REJECT_PTX set, it rejects modules as a driver does that is too old for their PTX.
 * The entry points that are not defined here are generated, and return success.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, UNSUPPORTED_PTX_VERSION = 222, DEVICE_MEMORY = 2 };

/* An sm_75 laptop card, the oldest that torch's default build supports. Keys are from cuda.h. */
static const int ATTRIBUTES[256] = {
    [2] = 1024,   /* MAX_BLOCK_DIM_X */
    [16] = 14,    /* MULTIPROCESSOR_COUNT */
    [39] = 1024,  /* MAX_THREADS_PER_MULTIPROCESSOR */
    [75] = 7,     /* COMPUTE_CAPABILITY_MAJOR */
    [76] = 5,     /* COMPUTE_CAPABILITY_MINOR */
    [97] = 65536, /* MAX_SHARED_MEMORY_PER_BLOCK_OPTIN */
    [106] = 16,   /* MAX_BLOCKS_PER_MULTIPROCESSOR */
    [115] = 1,    /* MEMORY_POOLS_SUPPORTED */
};

static int set_int(int *output, int value) { *output = value; return SUCCESS; }
static int set_pointer(const void **output, const void *value) { *output = value; return SUCCESS; }
static int allocate(const void **output, size_t size) { return set_pointer(output, calloc(size + 1, 1)); }

int cuDriverGetVersion(int *version) { return set_int(version, 13000); }
int cuDeviceGetCount(int *count) { return set_int(count, 1); }
int cuDeviceGetAttribute(int *value, int key) { return set_int(value, ATTRIBUTES[key]); }
int cuDeviceGetName(char *name, int size) { snprintf(name, size, "Stub"); return SUCCESS; }
int cuOccupancyMaxActiveBlocksPerMultiprocessor(int *count) { return set_int(count, 16); }
int cuGetErrorName(int error, const void **text) { return set_pointer(text, "CUDA_ERROR_STUB"); }
int cuGetErrorString(int error, const void **text) { return set_pointer(text, "rejected PTX"); }

int cuMemGetInfo_v2(size_t *available, size_t *total) { *available = *total = 4ul << 30; return SUCCESS; }
int cuMemAlloc_v2(const void **output, size_t size) { return allocate(output, size); }
int cuMemAllocAsync(const void **output, size_t size) { return allocate(output, size); }
int cuMemAllocHost_v2(const void **output, size_t size) { return allocate(output, size); }
int cuMemAllocManaged(const void **output, size_t size) { return allocate(output, size); }
int cuMemcpyDtoH_v2(void *host, void *device, size_t size) { memset(host, 0, size); return SUCCESS; }
int cuPointerGetAttribute(int *memory_type) { return set_int(memory_type, DEVICE_MEMORY); }

int cuModuleGetFunction(const void **function) { return set_pointer(function, ATTRIBUTES); }

int cuModuleLoadDataEx(const void **module, const char *ptx) {
    static int module_count;
    if (getenv("STUB_REJECT_PTX")) return UNSUPPORTED_PTX_VERSION;
    char path[4096];
    snprintf(path, sizeof path, "%s/%d.ptx", getenv("STUB_PTX_DIRECTORY"), module_count++);
    FILE *file = fopen(path, "w");
    fputs(ptx, file);
    fclose(file);
    return set_pointer(module, ATTRIBUTES);
}
