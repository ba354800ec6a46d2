#include "model/process.hpp"

#include <fmt/core.h>

#include <cstring>

#include "model/json.hpp"

namespace ncclprobe {

std::string describe(const ExitStatus& status) {
  return status.signal != 0 ? fmt::format("signal {} ({})", status.signal, strsignal(status.signal))
                            : fmt::format("exit code {}", status.code);
}

NCCLPROBE_JSON_FIELDS(ThreadDump, tid, name, state, wchan, frames)
NCCLPROBE_JSON_FIELDS(ProcessDump, pid, threads, stack_error)
NCCLPROBE_JSON_FIELDS(ExitStatus, code, signal)

}  // namespace ncclprobe
