#include "recorder/real_function.hpp"

#include <dlfcn.h>
#include <link.h>

#include <cstring>
#include <new>

namespace ncclprobe::recorder {
namespace {

/// The segment of a loaded library that holds some address.
struct Segment {
  const char* path = nullptr;
  uintptr_t begin = 0;
  uintptr_t end = 0;
};

/// `visit` returns true to stop. It runs under the loader's lock.
template <typename Visit>
void eachLibrary(Visit visit) {
  dl_iterate_phdr([](dl_phdr_info* library, size_t, void* self) { return int{(*static_cast<Visit*>(self))(*library)}; },
                  &visit);
}

Segment segmentOf(const void* pointer) {
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  Segment place{nullptr, address, address + 1};
  eachLibrary([&](const dl_phdr_info& library) {
    for (int i = 0; i < library.dlpi_phnum; ++i) {
      const auto& segment = library.dlpi_phdr[i];
      const uintptr_t begin = library.dlpi_addr + segment.p_vaddr;
      if (segment.p_type != PT_LOAD || address - begin >= segment.p_memsz) continue;
      place = {library.dlpi_name, begin, begin + segment.p_memsz};
      return true;
    }
    return false;
  });
  return place;
}

const char* nthLibrary(int number) {
  const char* path = nullptr;
  eachLibrary([&](const dl_phdr_info& library) {
    if (number-- == 0) path = library.dlpi_name;
    return path != nullptr;
  });
  return path;
}

/// Looks in a loaded library and its dependencies. A library that has the function is kept loaded.
void* findIn(const char* path, const char* name) {
  void* library = path == nullptr || *path == '\0' ? nullptr : dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return nullptr;
  void* function = dlsym(library, name);
  if (function != nullptr && segmentOf(function).path != segmentOf(reinterpret_cast<void*>(&findIn)).path)
    return function;
  dlclose(library);
  return nullptr;
}

}  // namespace

void* findReal(const char* name, const void* caller) {
  // RTLD_NEXT does not see an NCCL that came with a Python module.
  void* function = dlsym(RTLD_NEXT, name);
  // A process can hold two versions of the CUDA runtime, and each caller must reach its own.
  const char* library = function == nullptr ? nullptr : segmentOf(function).path;
  if (library != nullptr && std::strstr(library, "libcudart.so") != nullptr) {
    if (void* own = findIn(segmentOf(caller).path, name)) function = own;
  }
  if (function == nullptr) function = findIn(segmentOf(caller).path, name);
  if (function == nullptr) function = findIn("libnccl.so.2", name);
  for (int i = 0; function == nullptr && nthLibrary(i) != nullptr; ++i) function = findIn(nthLibrary(i), name);
  dlerror();
  return function;
}

void* RealFunction::forCaller(const void* caller) {
  const auto address = reinterpret_cast<uintptr_t>(caller);
  for (const Binding* known = bindings_; known != nullptr; known = known->next) {
    if (address >= known->begin && address < known->end) return known->function;
  }
  void* function = findReal(name_, caller);
  const Segment place = segmentOf(caller);
  auto* binding = function == nullptr ? nullptr : new (std::nothrow) Binding{place.begin, place.end, function, nullptr};
  while (binding != nullptr && !bindings_.compare_exchange_weak(binding->next, binding)) {
  }
  return function;
}

}  // namespace ncclprobe::recorder
