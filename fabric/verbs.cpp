#include "fabric/verbs.hpp"

#include "base/environment.hpp"
#include "base/error.hpp"

namespace ncclprobe::fabric {
namespace {

SharedLibrary loadVerbs() {
  for (const std::string& name : {lookup(currentEnvironment(), "NCCL_IBVERBS_LIB").value_or(""), {"libibverbs.so"}}) {
    try {
      if (!name.empty()) return SharedLibrary(name);
    } catch (const Error&) {
      continue;  // NCCL goes on to the next name too.
    }
  }
  return SharedLibrary("libibverbs.so.1");
}

}  // namespace

// NCCL may follow in this process, and its own call of ibv_fork_init fails once memory was registered without one.
Verbs::Verbs() : library_(loadVerbs()) { forkInit(); }

}  // namespace ncclprobe::fabric
