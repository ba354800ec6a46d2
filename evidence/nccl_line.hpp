#pragma once

#include <optional>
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

/// How many bytes at the start of `process`, a "host:pid", belong to the output that stands right `before` it: the
/// rest of a colour code that a logger spelled out ("#033[" and "32m"), or the decimals of a number ("0." and "53").
size_t gluedBytes(std::string_view before, std::string_view process);

struct Transport {
  std::string_view family;  ///< "P2P", "SHM", "NET" or "COLLNET".
  std::string_view kind;    ///< For example "CUMEM", "direct", "IB" or "Socket".
  bool gdr = false;
};

/// The transport of a message such as "Channel 00/0 : 0[0] -> 1[1] via P2P/CUMEM".
std::optional<Transport> transportIn(std::string_view message);
/// The receiving rank of such a message, if the sender writes straight into that rank's GPU.
std::optional<int> p2pReceiverIn(std::string_view message);
/// Whether the message shows that NVLS was set up.
bool showsNvls(std::string_view message);
/// The name in "Using network IB"; empty for any other message.
std::string_view networkIn(std::string_view message);
/// The ibv_wc_status of a failed completion: "with error 12" up to 2.19, then "status=12" or "status=NAME(12)".
std::optional<int> completionStatusIn(std::string_view message);
/// The file in /dev/shm that the message says NCCL has made; empty for any other message.
std::string_view shmFileIn(std::string_view message);

}  // namespace ncclprobe::evidence
