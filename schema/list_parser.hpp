#pragma once

#include <functional>
#include <map>
#include <string>

#include "schema/fields.hpp"
#include "schema/piece_iterator.hpp"

namespace ncclprobe {

/// Takes the elements of one long list as they are parsed.
struct ListReader {
  std::function<void()> begin;  ///< It is called again if the list's key comes again.
  /// Returns false to leave the element in the list.
  std::function<bool(const Json& element)> take;
};

/// Parses a text as Json::parse does, and frees it meanwhile. The elements of the top-level lists that have a reader
/// go to that reader. Throws ErrorKind::Input if the text is damaged.
Json parseWithLists(TextPieces text, const std::map<std::string, ListReader>& readers);

}  // namespace ncclprobe
