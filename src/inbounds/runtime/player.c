/* Plays a script of kernel launches and fills through the CUDA driver. `player.py` writes the
   scripts and describes their format. This file needs no header from CUDA or Python. */
#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>

typedef uint64_t word;

/* CUlaunchConfig */
struct config {
    unsigned grid[3], block[3], shared_bytes;
    void *stream, *attributes;
    unsigned attribute_count;
};

static int (*launch_kernel)(const struct config *, void *function, void **parameters, void **extra);
static int (*fill)(word address, unsigned char value, size_t bytes, void *stream);
static int (*get_context)(void **context);
static int (*set_context)(void *context);
static int (*primary_context)(void **context, int device);
static int (*describe)(int status, const char **text);

/* Returns whether the driver has all that we need. */
int connect_to_driver(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
    return driver
        && (launch_kernel = dlsym(driver, "cuLaunchKernelEx"))
        && (fill = dlsym(driver, "cuMemsetD8Async"))
        && (get_context = dlsym(driver, "cuCtxGetCurrent"))
        && (set_context = dlsym(driver, "cuCtxSetCurrent"))
        && (primary_context = dlsym(driver, "cuDevicePrimaryCtxRetain"))
        && (describe = dlsym(driver, "cuGetErrorString"));
}

/* A new thread, such as autograd's, has no context until something gives it one. */
static int ensure_context(int device) {
    void *context;
    int status = get_context(&context);
    if (status || context) return status;
    status = primary_context(&context, device);
    return status ? status : set_context(context);
}

/* Returns the driver's first error message, or NULL. */
const char *play(const word *script, const word *addresses, void *stream) {
    int status = ensure_context(*script++);
    for (word commands = *script++; commands && !status; commands--) {
        word function = *script++, programs = *script++, threads = *script++;
        word shared_bytes = *script++, count = *script++;

        word values[count];
        void *parameters[count];
        for (word i = 0; i < count; i++, script += 2) {
            values[i] = (script[0] ? addresses[script[0] - 1] : 0) + script[1];
            parameters[i] = &values[i];
        }

        if (function) {
            struct config config = {{programs, 1, 1}, {threads, 1, 1}, shared_bytes, stream};
            status = launch_kernel(&config, (void *)function, parameters, NULL);
        } else {
            status = fill(values[0], 0, values[1], stream);
        }
    }

    const char *text = NULL;
    if (status && describe(status, &text)) text = "unknown error";
    return text;
}
