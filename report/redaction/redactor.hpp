#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "report/redaction/names.hpp"

namespace ncclprobe::report {

/// Gives every name and address one alias, wherever it occurs. It must learn from all texts before it rewrites any.
class Redactor {
 public:
  void learn(NameKind kind, std::string_view name);
  void learnFrom(std::string_view text);
  /// For a version that looks like an address: "9.1.0.70".
  void spare(std::string_view version) { spared_.emplace(version); }

  /// For text that is known to be a host's name, and nothing else.
  std::string host(std::string_view name);
  std::string text(std::string_view original);

 private:
  struct Name {
    NameKind kind;
    std::string key;  ///< The same for a host's short and qualified names.
  };
  struct Replacement {
    size_t length;
    std::string alias;
  };

  std::optional<Replacement> addressIn(const Word& word, std::string_view rest);
  std::optional<Replacement> nameIn(const Word& word, std::string_view rest);
  std::optional<Replacement> hostListIn(const Word& word);
  std::string alias(const std::string& prefix, const std::string& key);
  std::string alias(const Name& name);

  std::map<std::string, Name, std::less<>> names_;
  std::map<std::string, Name> oddNames_;  ///< Those that are no single word.
  std::set<std::string, std::less<>> spared_;
  std::map<std::string, std::map<std::string, std::string>> aliases_;  ///< By prefix and key.
};

}  // namespace ncclprobe::report
