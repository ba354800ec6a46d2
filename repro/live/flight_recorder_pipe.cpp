#include "repro/live/flight_recorder_pipe.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <filesystem>

#include "base/descriptor.hpp"

namespace ncclprobe::repro {

FlightRecorderRequest::FlightRecorderRequest(int pid, int rank, const Environment& environment) {
  const auto setting = [&](const char* key) { return lookup(environment, key).value_or(""); };
  const auto asSeenByJob = [&](const std::string& stem) {
    return fmt::format("/proc/{}/{}/{}{}", pid, stem.starts_with('/') ? "root" : "cwd", stem, rank);
  };
  if (setting("TORCH_NCCL_DEBUG_INFO_PIPE_FILE").empty() || rank < 0) return;
  const std::string pipe = asSeenByJob(setting("TORCH_NCCL_DEBUG_INFO_PIPE_FILE")) + ".pipe";
  std::error_code ignored;
  if (!std::filesystem::is_fifo(std::filesystem::symlink_status(pipe, ignored))) return;
  const Descriptor file(open(pipe.c_str(), O_WRONLY | O_NONBLOCK | O_CLOEXEC | O_NOFOLLOW));
  if (!file || write(file.get(), "1", 1) != 1) return;
  // The name of the setting and its default have changed with PyTorch's versions.
  const std::string cache = lookup(environment, "XDG_CACHE_HOME").value_or(setting("HOME") + "/.cache") + "/torch/";
  for (const std::string& stem :
       {setting("TORCH_FR_DUMP_TEMP_FILE"), setting("TORCH_NCCL_DEBUG_INFO_TEMP_FILE"), cache + "comm_lib_trace_rank_",
        cache + "nccl_trace_rank_", std::string("/tmp/nccl_trace_rank_")}) {
    if (!stem.empty()) places_.push_back(asSeenByJob(stem));
  }
}

std::string FlightRecorderRequest::answer() const {
  for (const std::string& place : places_) {
    struct stat status {};
    if (stat(place.c_str(), &status) != 0 || status.st_mtime < asked_) continue;
    // Other hosts may share the file, but know it only by its own path.
    std::error_code error;
    const std::filesystem::path path = std::filesystem::canonical(place, error);
    return !error && std::filesystem::equivalent(path, place, error) ? path.string() : place;
  }
  return "";
}

}  // namespace ncclprobe::repro
