#pragma once

#include <cstdint>
#include <optional>

namespace ncclprobe::recorder {

/// Reads eight bytes that the job may have freed. It never faults, and gives nothing if they cannot be read.
std::optional<uint64_t> peekWord(const void* address);

}  // namespace ncclprobe::recorder
