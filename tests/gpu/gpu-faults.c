// Makes one healthy GPU behave like a faulty multi-GPU server, beneath an unmodified NCCL.
//
//   cc -shared -fPIC -O1 -I/usr/local/cuda/include gpu-faults.c -o gpu-faults.so -ldl
//   LD_PRELOAD=./gpu-faults.so GPU_FAULT=lost-p2p COMMAND
//
// GPU_FAULT=lost-p2p   Mapping a peer's device memory succeeds but leads nowhere: writes are lost
//                      and reads return zeros, as when ACS or an IOMMU swallows peer traffic.
// Always               NCCL_P2P_DISABLE=1 takes effect between ranks that share a GPU, where NCCL
//                      would ignore it, so the SHM and socket transports can be reached. To that
//                      end it also sets NCCL_CUMEM_ENABLE=0 in such a process.
#define _GNU_SOURCE
#include <cuda.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

static void* (*real_dlsym)(void*, const char*);
static CUresult (*real_lookup)(const char*, void**, int, cuuint64_t, void*);
static CUmemGenericAllocationHandle imported[1 << 16];
static unsigned imported_count;

static void* symbol(void* library, const char* name) {
  if (!real_dlsym) real_dlsym = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
  return real_dlsym(library, name);
}

#define QUOTE(name) #name
#define DRIVER(name) ((__typeof__(&name))symbol(dlopen("libcuda.so.1", RTLD_NOW), QUOTE(name)))

static int is_set(const char* name, const char* value) {
  const char* found = getenv(name);
  return found && strcmp(found, value) == 0;
}

// NCCL falls back from P2P when both its ways to share memory, cuMem and legacy IPC, are off.
// A spare worker takes its settings late, so this runs again when a program looks up NCCL's functions.
__attribute__((constructor)) static void turn_cumem_off(void) {
  if (is_set("NCCL_P2P_DISABLE", "1")) setenv("NCCL_CUMEM_ENABLE", "0", 1);
}

static CUresult export_unless_nccl(CUipcMemHandle* handle, CUdeviceptr memory) {
  Dl_info caller;
  if (dladdr(__builtin_return_address(0), &caller) && strstr(caller.dli_fname, "libnccl.so"))
    return CUDA_ERROR_NOT_SUPPORTED;
  return DRIVER(cuIpcGetMemHandle)(handle, memory);
}

static CUresult open_decoy(CUdeviceptr* memory, CUipcMemHandle handle, unsigned flags) {
  CUdeviceptr peer, base;
  size_t size;
  CUresult result = DRIVER(cuIpcOpenMemHandle)(&peer, handle, flags);
  if (result != CUDA_SUCCESS) return result;
  DRIVER(cuMemGetAddressRange)(&base, &size, peer);
  DRIVER(cuIpcCloseMemHandle)(peer);
  result = DRIVER(cuMemAlloc)(memory, size);
  return result == CUDA_SUCCESS ? DRIVER(cuMemsetD8)(*memory, 0, size) : result;
}

static CUresult close_decoy(CUdeviceptr memory) { return DRIVER(cuMemFree)(memory); }

static CUresult note_import(CUmemGenericAllocationHandle* handle, void* shared, CUmemAllocationHandleType type) {
  CUresult result = DRIVER(cuMemImportFromShareableHandle)(handle, shared, type);
  if (result == CUDA_SUCCESS) imported[__atomic_fetch_add(&imported_count, 1, __ATOMIC_SEQ_CST) % (1 << 16)] = *handle;
  return result;
}

static CUresult map_decoy(CUdeviceptr at, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                          unsigned long long flags) {
  for (unsigned i = 0; i < imported_count && i < (1 << 16); i++) {
    if (imported[i] != handle) continue;
    imported[i] = 0;
    CUmemAllocationProp properties;
    DRIVER(cuMemGetAllocationPropertiesFromHandle)(&properties, handle);
    if (properties.location.type != CU_MEM_LOCATION_TYPE_DEVICE) break;
    CUresult result = DRIVER(cuMemCreate)(&handle, size, &properties, 0);
    if (result != CUDA_SUCCESS) return result;
    break;
  }
  return DRIVER(cuMemMap)(at, size, offset, handle, flags);
}

static CUresult lookup(const char* name, void** function, int version, cuuint64_t flags, void* status) {
  CUresult result = real_lookup(name, function, version, flags, status);
  if (result != CUDA_SUCCESS || !*function) return result;
  if (!strcmp(name, "cuGetProcAddress") && version >= 12000) *function = lookup;
  if (is_set("NCCL_P2P_DISABLE", "1") && !strcmp(name, "cuIpcGetMemHandle")) *function = export_unless_nccl;
  if (!is_set("GPU_FAULT", "lost-p2p")) return result;
  if (!strcmp(name, "cuIpcOpenMemHandle")) *function = open_decoy;
  if (!strcmp(name, "cuIpcCloseMemHandle")) *function = close_decoy;
  if (!strcmp(name, "cuMemImportFromShareableHandle")) *function = note_import;
  if (!strcmp(name, "cuMemMap")) *function = map_decoy;
  return result;
}

// The CUDA runtime finds every driver function through cuGetProcAddress, and that through dlsym.
__attribute__((optimize("O2"))) void* dlsym(void* library, const char* name) {
  if (!real_dlsym) real_dlsym = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
  if (strcmp(name, "ncclGetVersion") == 0) turn_cumem_off();
  if (strcmp(name, "cuGetProcAddress_v2") == 0) {
    real_lookup = real_dlsym(library, name);
    return real_lookup ? lookup : NULL;
  }
  return real_dlsym(library, name);  // a tail call, so that RTLD_NEXT keeps its caller
}
