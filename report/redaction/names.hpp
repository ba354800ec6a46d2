#pragma once

#include <optional>
#include <string_view>

// Names have no shape of their own. These rules tell them by what stands around them.
namespace ncclprobe::report {

enum class NameKind { Host, User, Serial };

/// A run of letters, digits, dots, dashes and underscores, and the text on either side of it.
struct Word {
  std::string_view before;
  std::string_view text;
  std::string_view after;
};

/// The word that starts at this place.
Word wordAt(std::string_view text, size_t at);

/// What the word is, if its surroundings leave no doubt: "WORD:12:34 [0] NCCL INFO", "/home/WORD".
std::optional<NameKind> announcedKind(const Word& word);

/// Whether a name is also a word of reports and logs, such as "gpu" or "root".
bool isCommonWord(std::string_view name);
/// Whether such a word stands where a name of this kind would.
bool standsAsName(const Word& word, NameKind kind);

/// "node1.example.com", but not "torch.distributed.nn" or a vendor's web site.
bool isQualifiedHost(std::string_view word);

}  // namespace ncclprobe::report
