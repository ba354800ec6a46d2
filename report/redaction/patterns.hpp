#pragma once

#include <cctype>
#include <optional>
#include <string>
#include <string_view>

// Recognizes addresses by their form, and names, which have no fixed form, by the text around them.
namespace ncclprobe::report {

inline bool isAlnum(char letter) { return std::isalnum(static_cast<unsigned char>(letter)) != 0; }

/// An address or identifier that is recognized by its form.
struct Address {
  size_t length = 0;
  std::string kind;  ///< "ipv4", "ipv6", "mac", "guid", "uuid"
  std::string key;   ///< It is the same for every spelling of the address.
};

/// Gives the address that `text` starts with, where `before` precedes it. Loopback addresses and netmasks are ignored.
std::optional<Address> addressAt(std::string_view before, std::string_view text);

enum class NameKind { Host, User, Serial };
inline constexpr size_t kShortestSerial = 4;

/// A run of letters, digits, dots, dashes and underscores, and the text on either side of it.
struct Word {
  std::string_view before;
  std::string_view text;
  std::string_view after;
};

/// Gives the word that starts at this place.
Word wordAt(std::string_view text, size_t at);

/// Tells what kind of name a word is, if its context is as clear as "WORD:12:34 [0] NCCL INFO" or "/home/WORD".
std::optional<NameKind> kindFromContext(const Word& word);

/// Tells whether a name is also a word of reports and logs, such as "gpu" or "root".
bool isCommonWord(std::string_view name);
/// Tells whether such a word stands where a name of this kind would.
bool isUsedAsName(const Word& word, NameKind kind);

/// Accepts "node1.example.com", but not "torch.distributed.nn" or a vendor's web site.
bool isQualifiedHost(std::string_view word);

}  // namespace ncclprobe::report
