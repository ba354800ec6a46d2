/* Offers NCCL only version 4 of the recorder's profiler plugin, which is all that NCCL 2.27 knows. */
#include <dlfcn.h>
#include <string.h>

__attribute__((visibility("protected"))) void* ncclProfiler_v4[6];

__attribute__((constructor)) static void copyFromRecorder(void) {
  memcpy(ncclProfiler_v4, dlsym(dlopen(NULL, RTLD_LAZY), "ncclProfiler_v4"), sizeof ncclProfiler_v4);
}
