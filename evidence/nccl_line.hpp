#pragma once

#include <optional>
#include <string>
#include <string_view>

// The grammar of one line of NCCL's log.
namespace ncclprobe::evidence {

enum class LogLevel { Info, Attention, Warn };

struct NcclLine {
  LogLevel level = LogLevel::Info;
  std::string_view prefix;  ///< All before "NCCL": time, host:pid:tid, device and, for a warning, its source file.
  std::string_view message;
};

std::optional<NcclLine> parseNcclLine(std::string_view line);

/// The transport that a message shows to be set up: "P2P/CUMEM", "SHM/direct", "NET/IB/GDRDMA" or "NVLS".
std::optional<std::string> transportIn(std::string_view message);

/// A warning that healthy jobs print too.
bool isHarmless(std::string_view message);
/// A warning that follows from an earlier failure, often another rank's.
bool isFallout(std::string_view message);

}  // namespace ncclprobe::evidence
