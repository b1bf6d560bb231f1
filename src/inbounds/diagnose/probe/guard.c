/* A PyTorch allocator that gives each tensor pages of its own, with unmapped addresses around them.
 *
 *     | FENCE, unmapped | pages ............ tensor | FENCE, unmapped |     "after"
 *     | FENCE, unmapped | tensor ............ pages | FENCE, unmapped |     "before"
 *
 * A 32-bit offset into a tensor of 2 GiB or more can wrap around to far before its start. So the
 * unmapped range before such a tensor is as long as any such offset can reach.
 *
 * It is C because tensors are freed while Python exceptions propagate and while the interpreter
 * shuts down, where a ctypes callback cannot run. The driver is opened at run time and the few
 * declarations it needs are repeated here, so that no CUDA toolkit is needed.
 */
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FENCE ((size_t)256 << 20)
#define WRAP ((size_t)1 << 31) /* the first offset that a signed 32-bit integer cannot hold */
#define WIDEST 8               /* bytes in an element */
#define ALIGNMENT 16 /* kernels load up to 16 bytes at once */
#define SPARES 256   /* mapping is slow, so this many freed mappings are kept for reuse */
#define OPEN_FENCES 1024 /* fences that can be open at once */
#define DEVICES 64
#define MARK 0xA5
#define OUT_OF_MEMORY 2
#define READ_WRITE 3
#define RELAXED_CAPTURE 2

typedef uint64_t address;
typedef struct { int type, id; } location;
typedef struct { int type, handle_types; location where; void *unused; uint64_t flags; } properties;
typedef struct { location where; int flags; } access_rights;
typedef struct { address start; size_t size; int device; } mapping;
typedef struct { uint64_t current, peak, allocated, freed; } tally;

static int (*cuGetErrorString)(int, const char **);
static int (*cuInit)(unsigned);
static int (*cuDevicePrimaryCtxRetain)(void **, int);
static int (*cuDeviceGetCount)(int *);
static int (*cuDeviceCanAccessPeer)(int *, int, int);
static int (*cuThreadExchangeStreamCaptureMode)(int *);
static int (*cuCtxGetCurrent)(void **);
static int (*cuCtxSetCurrent)(void *);
static int (*cuCtxSynchronize)(void);
static int (*cuMemGetAllocationGranularity)(size_t *, const properties *, int);
static int (*cuMemAddressReserve)(address *, size_t, size_t, address, uint64_t);
static int (*cuMemAddressFree)(address, size_t);
static int (*cuMemCreate)(uint64_t *, size_t, const properties *, uint64_t);
static int (*cuMemRelease)(uint64_t);
static int (*cuMemMap)(address, size_t, size_t, uint64_t, uint64_t);
static int (*cuMemUnmap)(address, size_t);
static int (*cuMemSetAccess)(address, size_t, const access_rights *, size_t);
static int (*cuMemsetD8_v2)(address, unsigned char, size_t);
static int (*cuMemcpyDtoH_v2)(void *, address, size_t);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static mapping spares[SPARES]; /* oldest first */
static size_t spare_count, page, live_count, live_bytes;
static address open_fences[OPEN_FENCES];
static size_t open_count;
static address *captured; /* what CUDA graphs have allocated, and may use at any replay */
static size_t captured_count;

/* Python reads this: for each device, the tensors, their bytes, and the bytes of their pages. */
tally statistics[DEVICES][3];

/* Python sets these. */
int capturing; /* waiting for the device would break the capture of a CUDA graph */
int mark_slack;
void (*on_allocate)(void *pointer, size_t size, int device);

/* PyTorch takes whatever pointer it is given, and a null one would look like the user's fault. */
static void give_up(const char *what, int status) {
    const char *reason = NULL; /* after a kernel has faulted, this names that fault */
    if (status && cuGetErrorString) cuGetErrorString(status, &reason);
    fprintf(stderr, "\ninbounds guard pages: %s (%s)\n", what, reason ? reason : "no driver error");
    _exit(1);
}

#define TRY(call) do { int status_ = (call); if (status_) give_up(#call " failed", status_); } while (0)
#define LOAD(name) if (!(*(void **)&name = dlsym(driver, #name))) give_up("the driver lacks " #name, 0)

static properties memory_on(int device) { return (properties){.type = 1, .where = {1, device}}; }

static size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

static size_t unmapped_before(size_t pages) { return pages > WRAP ? WIDEST * WRAP : FENCE; }

static void open_driver(int device) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (!driver) give_up("libcuda.so.1 could not be opened", 0);
    LOAD(cuInit); LOAD(cuDevicePrimaryCtxRetain); LOAD(cuCtxGetCurrent); LOAD(cuCtxSetCurrent);
    LOAD(cuCtxSynchronize); LOAD(cuMemGetAllocationGranularity); LOAD(cuMemAddressReserve);
    LOAD(cuMemAddressFree); LOAD(cuMemCreate); LOAD(cuMemRelease); LOAD(cuMemMap);
    LOAD(cuMemUnmap); LOAD(cuMemSetAccess); LOAD(cuGetErrorString);
    LOAD(cuMemsetD8_v2); LOAD(cuMemcpyDtoH_v2); LOAD(cuDeviceGetCount);
    LOAD(cuDeviceCanAccessPeer); LOAD(cuThreadExchangeStreamCaptureMode);
    properties memory = memory_on(device);
    TRY(cuInit(0));
    TRY(cuMemGetAllocationGranularity(&page, &memory, 0));
}

/* Make the device's context current, and return the one to go back to. Failures are ignored: they
 * follow a fault or the driver's shutdown, and PyTorch reports a fault itself. */
static void *enter(int device) {
    void *previous = NULL, *context = NULL;
    if (!cuCtxGetCurrent(&previous) && !cuDevicePrimaryCtxRetain(&context, device))
        cuCtxSetCurrent(context);
    return previous;
}

/* Wait for the device, and go back. A thread with no context keeps this one, as after cudaMalloc. */
static void leave(void *previous) {
    if (!capturing) cuCtxSynchronize();
    if (previous) cuCtxSetCurrent(previous);
}

static void synchronize(int device) { leave(enter(device)); }

static mapping take_spare(size_t index) {
    mapping taken = spares[index];
    memmove(spares + index, spares + index + 1, (--spare_count - index) * sizeof taken);
    return taken;
}

static void unmap(mapping old) {
    cuMemUnmap(old.start, old.size);
    size_t before = unmapped_before(old.size);
    cuMemAddressFree(old.start - before, before + old.size + FENCE);
}

/* Give rights to the memory's own device, and to each that can reach it as a peer. CUDA does that
 * for ordinary memory only. A peer that is refused is no reason to stop a script that uses one GPU. */
static void allow(address start, size_t size, int device, int rights) {
    TRY(cuMemSetAccess(start, size, &(access_rights){{1, device}, rights}, 1));
    int devices = 0, reaches;
    cuDeviceGetCount(&devices);
    for (int peer = 0; peer < devices; peer++)
        if (peer != device && !cuDeviceCanAccessPeer(&reaches, peer, device) && reaches)
            cuMemSetAccess(start, size, &(access_rights){{1, peer}, rights}, 1);
}

static address map(size_t size, int device) {
    for (size_t i = spare_count; i--;)
        if (spares[i].size == size && spares[i].device == device) return take_spare(i).start;

    synchronize(device);
    properties memory = memory_on(device);
    uint64_t handle;
    int status;
    while ((status = cuMemCreate(&handle, size, &memory, 0)) == OUT_OF_MEMORY && spare_count)
        unmap(take_spare(0));
    if (status == OUT_OF_MEMORY) {
        char what[320];
        snprintf(what, sizeof what,
                 "out of GPU memory for %zu MiB more, with %zu tensors holding %zu MiB. Each tensor "
                 "takes a multiple of %zu KiB here, so use a smaller batch or model",
                 size >> 20, live_count, live_bytes >> 20, page >> 10);
        give_up(what, status);
    }
    if (status) give_up("cuMemCreate failed", status);

    address reserved;
    size_t before = unmapped_before(size);
    TRY(cuMemAddressReserve(&reserved, before + size + FENCE, page, 0, 0));
    TRY(cuMemMap(reserved + before, size, 0, handle, 0));
    allow(reserved + before, size, device, READ_WRITE);
    TRY(cuMemRelease(handle)); /* the mapping keeps the memory alive */
    return reserved + before;
}

static address fence_of(void *pointer, size_t size, int after) {
    address start = (address)pointer / page * page;
    return after ? start + round_up(size, page) : start - FENCE;
}

static void close_fence(address fence) {
    for (size_t i = open_count; i--;)
        if (open_fences[i] == fence) cuMemUnmap(fence, FENCE), open_fences[i] = open_fences[--open_count];
}

static void set_fence(address fence, int device, int rights) {
    static uint64_t zeros[DEVICES];
    if (device >= DEVICES) return;
    properties memory = memory_on(device);
    pthread_mutex_lock(&lock);
    void *previous = enter(device);
    close_fence(fence);
    if (!zeros[device]) TRY(cuMemCreate(zeros + device, FENCE, &memory, 0));
    if (rights && open_count < OPEN_FENCES && !cuMemMap(fence, FENCE, 0, zeros[device], 0)) {
        open_fences[open_count++] = fence;
        allow(fence, FENCE, device, READ_WRITE);
        TRY(cuMemsetD8_v2(fence, 0, FENCE));
        TRY(cuCtxSynchronize());
        allow(fence, FENCE, device, rights);
    }
    leave(previous);
    pthread_mutex_unlock(&lock);
}

/* Put zeros behind one side of a tensor: `rights` is 1 to allow reads, 3 to allow writes too, and 0
 * to close the fence again. All open fences of a device share their memory. Memory from another
 * allocator has no fence, and is left as it is. */
void open_fence(void *pointer, size_t size, int device, int after, int rights) {
    if (page) set_fence(fence_of(pointer, size, after), device, rights);
}

/* The same for the addresses at which a tensor's offsets arrive if they wrap around at 2^31, be
 * they counted in bytes or in elements of any width. */
void open_wrapped(void *pointer, size_t size, int device, int rights) {
    if (!page || size <= WRAP) return;
    address start = (address)pointer / page * page;
    for (address fence = start - WIDEST * WRAP; fence < start; fence += FENCE)
        for (size_t width = 1; width <= WIDEST && width * WRAP < size; width *= 2) {
            address first = (address)pointer - width * WRAP, end = first + size - width * WRAP;
            if (fence < end && first < fence + FENCE) set_fence(fence, device, rights);
        }
}

/* Alignment leaves a few bytes between a tensor and its fence. They hold MARK, so a write shows.
 * Returns how far past the end something has written since the last call, and marks them again. */
size_t renew_slack(void *pointer, size_t size, int device) {
    unsigned char seen[ALIGNMENT];
    address end = (address)pointer + size;
    size_t slack = round_up(size, ALIGNMENT) - size, reach = 0;
    if (!mark_slack || capturing || !slack || !page || (end + slack) % page) return 0;
    void *previous = enter(device);
    if (!cuMemcpyDtoH_v2(seen, end, slack))
        for (size_t i = 0; i < slack; i++) reach = seen[i] == MARK ? reach : i + 1;
    if (reach) cuMemsetD8_v2(end, MARK, slack);
    leave(previous);
    return reach;
}

static void count(size_t size, int device, int freed) {
    size_t amounts[] = {1, size, round_up(size, page)};
    live_count += freed ? -1 : 1, live_bytes += freed ? -amounts[2] : amounts[2];
    for (int i = 0; i < 3 && device < DEVICES; i++) {
        tally *total = &statistics[device][i];
        if (freed) total->freed += amounts[i], total->current -= amounts[i];
        else total->allocated += amounts[i], total->current += amounts[i];
        if (total->current > total->peak) total->peak = total->current;
    }
}

static address map_for_graph(size_t size, int device) {
    int mode = RELAXED_CAPTURE; /* in which a thread may call the driver during a capture */
    cuThreadExchangeStreamCaptureMode(&mode);
    address start = map(size, device);
    cuThreadExchangeStreamCaptureMode(&mode);
    captured = realloc(captured, ++captured_count * sizeof *captured);
    if (!captured) give_up("out of host memory", 0);
    return captured[captured_count - 1] = start;
}

static int is_captured(address start) {
    for (size_t i = captured_count; i--;)
        if (captured[i] == start) return 1;
    return 0;
}

static void *allocate(size_t size, int device, int at_end) {
    if (!size) return NULL;
    pthread_mutex_lock(&lock);
    if (!page) open_driver(device);
    size_t pages = round_up(size, page);
    address start = capturing ? map_for_graph(pages, device) : map(pages, device);
    count(size, device, 0);
    pthread_mutex_unlock(&lock);
    void *pointer = (void *)(at_end ? start + pages - round_up(size, ALIGNMENT) : start);
    renew_slack(pointer, size, device);
    if (on_allocate) on_allocate(pointer, size, device);
    return pointer;
}

void *allocate_guarded_after(size_t size, int device, void *stream) { return allocate(size, device, 1); }

void *allocate_guarded_before(size_t size, int device, void *stream) { return allocate(size, device, 0); }

void release_guarded(void *pointer, size_t size, int device, void *stream) {
    if (!pointer) return;
    synchronize(device); /* any stream may still be using it */
    pthread_mutex_lock(&lock);
    mapping freed = {(address)pointer / page * page, round_up(size, page), device};
    if (!capturing && !is_captured(freed.start)) {
        for (size_t back = FENCE; back <= unmapped_before(freed.size); back += FENCE)
            close_fence(freed.start - back);
        close_fence(freed.start + freed.size);
        if (spare_count == SPARES) unmap(take_spare(0));
        spares[spare_count++] = freed;
        count(size, device, 1);
    }
    pthread_mutex_unlock(&lock);
}
