#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "schema/piece_iterator.hpp"

namespace ncclprobe {

using ListLengths = std::map<std::string, size_t>;

inline constexpr size_t kMostReportBytes = 512 << 20;

/// Call it before parsing a user's JSON, whose values take up to a hundred times the room of their text.
/// Throws ErrorKind::Input, naming the limit, if it is nested too deeply or has too many values.
void checkJsonLimits(std::string_view json);
/// Does the same, and gives the lengths of these top-level lists. It gives none if the text is damaged.
ListLengths checkJsonLimits(const TextPieces& json, const std::vector<std::string>& lists);
/// The same for a message in MessagePack.
void checkMessageLimits(std::string_view message);

}  // namespace ncclprobe
