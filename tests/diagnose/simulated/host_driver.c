/* The CUDA driver's virtual-memory calls on host memory, with 1 GiB to give out in 2 MiB pages. */
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

#define PAGE ((size_t)2 << 20)
#define FENCE ((size_t)256 << 20) /* open fences share their memory, so they are not counted */
#define COUNTED(size) (size == FENCE || size > (size_t)1 << 31 ? 0 : size) /* nor are untouched giants */
int faulted;
int devices = 1, peers_allowed; /* the second has a bit for each device that was given access */
static size_t available = (size_t)1 << 30;

int cuGetErrorString(int status, const char **text) {
    return *text = status == 2 ? "out of memory" : "an illegal memory access was encountered", 0;
}
int cuInit() { return 0; }
int cuDevicePrimaryCtxRetain() { return 0; }
int cuCtxGetCurrent() { return 0; }
int cuCtxSetCurrent() { return 0; }
int cuCtxSynchronize() { return 0; }
int cuMemRelease() { return 0; }
int cuMemGetAllocationGranularity(size_t *page) { return *page = PAGE, 0; }
int cuMemCreate(uint64_t *handle, size_t size) { return faulted ? 700 : COUNTED(size) > available ? 2 : 0; }
int cuMemMap(char *start, size_t size) { return available -= COUNTED(size), 0; }
int cuMemUnmap(char *start, size_t size) {
    return available += COUNTED(size), mprotect(start, size, PROT_NONE);
}
int cuMemSetAccess(char *start, size_t size, int *access) {
    return peers_allowed |= 1 << access[1], mprotect(start, size, access[2]);
}
int cuDeviceGetCount(int *count) { return *count = devices, 0; }
int cuDeviceCanAccessPeer(int *can, int device, int peer) { return *can = device / 2 == peer / 2, 0; }
int cuThreadExchangeStreamCaptureMode() { return 0; }
int cuMemcpyDtoH_v2(char *to, char *from, size_t size) { return memcpy(to, from, size), 0; }
int cuMemsetD8_v2(char *start, char value, size_t size) {
    return size == FENCE ? madvise(start, size, MADV_DONTNEED) : (memset(start, value, size), 0);
}
int cuMemAddressFree(char *start, size_t size) { return munmap(start, size); }

int cuMemAddressReserve(uintptr_t *start, size_t size) {
    void *any = mmap(NULL, size + PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    *start = ((uintptr_t)any + PAGE - 1) / PAGE * PAGE;
    return any == MAP_FAILED;
}
