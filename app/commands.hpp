#pragma once

#include <filesystem>
#include <string>
#include <vector>

// Each command takes the arguments after its name, returns the exit code, and throws Error for bad usage.
namespace ncclprobe::app {

using Arguments = std::vector<std::string>;

int probeCommand(const Arguments& arguments);
int analyzeCommand(const Arguments& arguments);
int attachCommand(const Arguments& arguments);
int bisectCommand(const Arguments& arguments);
int watchCommand(const Arguments& arguments);
int diffCommand(const Arguments& arguments);
int fleetCommand(const Arguments& arguments);
int replayCommand(const Arguments& arguments);
int explainCommand(const Arguments& arguments);
int summaryCommand(const Arguments& arguments);

/// Gives the commands that a user can name.
std::vector<std::string> commandNames();

/// The program starts itself with these hidden commands.
inline constexpr const char* kWorkerRole = "internal-worker";
inline constexpr const char* kUnwinderRole = "internal-unwinder";
inline constexpr const char* kSamplerRole = "internal-sampler";
inline constexpr const char* kKeeperRole = "internal-keeper";
int keeperCommand(const Arguments& arguments);
int samplerCommand(const Arguments& arguments);
int workerCommand(const Arguments& arguments);
int unwinderCommand(const Arguments& arguments);

inline constexpr const char* kRecorderLibrary = "recorder/libncclprobe-recorder.so";
/// Whether a job that we start would have a profiler plugin of its own.
bool hasProfilerPlugin();

std::filesystem::path ownExecutable();
/// Finds one of our libraries, such as "simulator/libnccl.so.2". Throws ErrorKind::Library.
std::filesystem::path ownLibrary(const std::string& relativePath);

}  // namespace ncclprobe::app
