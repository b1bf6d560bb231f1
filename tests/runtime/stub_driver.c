/* A libcuda that runs nothing. It tells Python of each launch, so that Triton's real compiler and
   launcher can be tested with no GPU. */
#include <stdint.h>
#include <string.h>

void (*on_launch)(const void *config, uintptr_t function, void **parameters);
static uintptr_t handles;
int launch_status;

int cuLaunchKernelEx(const void *config, uintptr_t function, void **parameters) {
    on_launch(config, function, parameters);
    return launch_status;
}

int cuMemsetD8Async(void *address, unsigned char value, size_t bytes) {
    return memset(address, value, bytes), 0;
}

int cuModuleLoadData(uintptr_t *module) { return *module = ++handles, 0; }
int cuModuleGetFunction(uintptr_t *function) { return *function = ++handles, 0; }
int cuCtxGetCurrent(uintptr_t *context) { return *context = 1, 0; }
int cuGetErrorString(int status, const char **text) { return *text = "the stub driver", 0; }

/* The one question about a pointer is what its address is on the device. */
int cuPointerGetAttribute(uintptr_t *answer, int question, uintptr_t pointer) {
    return *answer = pointer, 0;
}

/* Every limit is generous. */
int cuDeviceGetAttribute(int *value) { return *value = 1 << 17, 0; }
int cuFuncGetAttribute(int *value) { return *value = 1024, 0; }

#define SUCCEEDS(name) int name() { return 0; }
SUCCEEDS(cuCtxGetDevice)
SUCCEEDS(cuCtxGetLimit)
SUCCEEDS(cuCtxSetCurrent)
SUCCEEDS(cuCtxSetLimit)
SUCCEEDS(cuDeviceGet)
SUCCEEDS(cuDeviceGetCount)
SUCCEEDS(cuDevicePrimaryCtxRetain)
SUCCEEDS(cuDriverGetVersion)
SUCCEEDS(cuFuncSetAttribute)
SUCCEEDS(cuFuncSetCacheConfig)
SUCCEEDS(cuInit)
SUCCEEDS(cuModuleUnload)
SUCCEEDS(cuPointerGetAttributes)
