#pragma once

#include <atomic>
#include <cstdint>

namespace ncclprobe::recorder {

/// Gives the definition that `caller` would have reached without us, or null.
void* findReal(const char* name, const void* caller);

/// Caches findReal for each calling library, because a process can hold two NCCLs that each call themselves through us.
class RealFunction {
 public:
  constexpr explicit RealFunction(const char* name) : name_(name) {}

  void* forCaller(const void* caller);

 private:
  struct Binding {
    uintptr_t begin;
    uintptr_t end;
    void* function;
    const Binding* next;
  };

  const char* name_;
  std::atomic<const Binding*> bindings_ = nullptr;
};

/// NCCL and CUDA both take this number for a failure of their own.
inline constexpr int kNoRealFunction = 3;

#define CALLER __builtin_return_address(0)
/// A callable that passes the arguments on to the real function of that name.
#define REAL(name, ...)                                                              \
  [&, caller = CALLER] {                                                             \
    static constinit RealFunction real(#name);                                       \
    const auto function = reinterpret_cast<decltype(&name)>(real.forCaller(caller)); \
    return function == nullptr ? kNoRealFunction : function(__VA_ARGS__);            \
  }

}  // namespace ncclprobe::recorder
