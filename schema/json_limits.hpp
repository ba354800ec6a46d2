#pragma once

#include <string_view>

#include "schema/piece_iterator.hpp"

namespace ncclprobe {

inline constexpr size_t kMostReportBytes = 512 << 20;

/// Call it before parsing a user's JSON, whose values take up to a hundred times the room of their text.
/// Throws ErrorKind::Input, naming the limit, if it is nested too deeply or has too many values.
void checkJsonLimits(std::string_view json);
void checkJsonLimits(const TextPieces& json);
/// The same for a message in MessagePack.
void checkMessageLimits(std::string_view message);

}  // namespace ncclprobe
