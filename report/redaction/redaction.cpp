#include "report/redaction/redaction.hpp"

#include <fmt/core.h>
#include <boost/algorithm/string/case_conv.hpp>

#include <array>
#include <map>
#include <set>

#include "base/text.hpp"
#include "report/redaction/patterns.hpp"
#include "schema/report.hpp"

namespace ncclprobe::report {
namespace {

bool startsWord(std::string_view text, size_t at) { return isAlnum(text[at]) && (at == 0 || !isAlnum(text[at - 1])); }

/// NCCL prints no blank between this label and the address.
bool followsGidLabel(std::string_view text, size_t at) { return text.substr(0, at).ends_with("remoteGids"); }

/// A colour code ends in a letter, which would join the name that follows it.
std::string withoutColours(std::string_view text) {
  std::string plain;
  for (size_t at = text.find("\x1b["); at != std::string_view::npos; at = text.find("\x1b[")) {
    plain += text.substr(0, at);
    text.remove_prefix(std::min(text.find_first_not_of("0123456789;", at + 2), text.size() - 1) + 1);
  }
  return plain += text;
}

/// Gives every name and address one alias, wherever it occurs. It must learn from all texts before it rewrites any.
class Redactor {
 public:
  void learn(NameKind kind, std::string_view name) {
    if (name.empty() || name == "localhost" || names_.contains(name) || addressAt("", name)) return;
    const bool isHost = kind == NameKind::Host;
    const std::string_view first = isHost && !name.starts_with('.') ? name.substr(0, name.find('.')) : name;
    const Name known{kind, isHost ? lowerCase(first) : std::string(name), std::string(name)};
    for (std::string_view form : {name, first}) {
      if (isAlnum(form[0]) && wordAt(form, 0).text == form) {
        names_.emplace(form, known);
        // A short name in another case may mean something else: host "h100" has GPUs called H100.
        if (isHost && form.size() > 5 && !isCommonWord(form)) {
          names_.emplace(lowerCase(form), known);
          names_.emplace(boost::to_upper_copy(std::string(form)), known);
        }
      } else if (form.size() > 2) {
        const std::string quoted = shellQuote(form);
        const std::string inQuotes = quoted.starts_with('\'') ? quoted.substr(1, quoted.size() - 2) : quoted;
        for (const std::string& odd : {std::string(form), printable(form), inQuotes})
          irregularNames_.emplace(odd, known);
      }
    }
    const std::string_view domain = name.substr(std::min(first.size() + 1, name.size()));
    if (contains(domain, ".") && isQualifiedHost(name))
      names_.emplace(domain, Name{kind, std::string(domain), std::string(domain)});
    alias(known);  // This numbers the hosts in the order of their ranks.
  }

  /// Boards that have no serial give "0" or the like.
  void learnSerial(std::string_view serial) {
    if (serial.size() >= kShortestSerial) learn(NameKind::Serial, serial);
  }

  void learnFrom(std::string_view text) {
    const std::string plain = withoutColours(text);
    for (size_t at = 0; at < plain.size(); ++at) {
      if (!startsWord(plain, at)) continue;
      const Word word = wordAt(plain, at);
      if (const auto kind = kindFromContext(word)) learn(*kind, word.text);
      at += word.text.size() - 1;
    }
  }

  /// Keeps a version that looks like an address, such as "9.1.0.70", from being replaced.
  void exempt(std::string_view version) { exempt_.emplace(version); }

  /// Gives the alias of a text that is known to be a host name.
  std::string host(std::string_view name) {
    if (const auto found = names_.find(name); found != names_.end()) return alias(found->second);
    if (name.empty() || name == "localhost" || addressAt("", name)) return text(name);
    return alias("host", lowerCase(name.substr(0, name.find('.'))), name);
  }

  std::string text(std::string_view original) {
    std::string plain(original);
    for (auto odd = irregularNames_.rbegin(); odd != irregularNames_.rend(); ++odd) {  // Longer names go first.
      const std::string replacement = alias(odd->second);
      for (size_t at = plain.find(odd->first); at != std::string::npos;
           at = plain.find(odd->first, at + replacement.size()))
        plain.replace(at, odd->first.size(), replacement);
    }
    plain = withoutColours(plain);
    std::string result;
    for (size_t at = 0; at < plain.size();) {
      const std::string_view rest = std::string_view(plain).substr(at);
      std::optional<Replacement> found;
      if (startsWord(plain, at) || rest.starts_with("::ffff:") || followsGidLabel(plain, at)) {
        const Word word = wordAt(plain, at);
        if (!word.text.empty() && exempt_.contains(word.text) && addressAt(word.before, rest))
          found = {word.text.size(), std::string(word.text)};
        if (!found) found = addressIn(word, rest);
        if (!found) found = hostListIn(word);
        if (!found) found = nameIn(word, rest);
      }
      result += found ? std::string_view(found->alias) : rest.substr(0, 1);
      at += found ? found->length : 1;
    }
    return result;
  }

  [[nodiscard]] std::string key() const {
    std::string lines = "# The real names behind this report's aliases. Keep this file; do not send it.\n";
    for (const auto& [prefix, originals] : originals_) {
      for (size_t i = 0; i < originals.size(); ++i)
        lines += fmt::format("{:<14} {}\n", fmt::format("{}-{}", prefix, i + 1), printable(originals[i]));
    }
    return lines;
  }

 private:
  struct Name {
    NameKind kind;
    std::string key;  ///< A host's short and qualified names have the same key.
    std::string spelling;
  };
  struct Replacement {
    size_t length;
    std::string alias;
  };

  std::optional<Replacement> addressIn(const Word& word, std::string_view rest) {
    const auto address = addressAt(word.before, rest);
    if (!address || exempt_.contains(address->key)) return std::nullopt;
    if (address->kind != "ipv4")
      return Replacement{address->length, alias(address->kind, address->key, rest.substr(0, address->length))};
    // Addresses of one /24 share a number, because a vendor will ask.
    const std::string start = address->key.substr(0, address->key.rfind('.'));
    return Replacement{address->length, alias(alias("ipv4", start, start + ".0/24"), address->key, address->key)};
  }

  /// Gives the longest known name that the word starts with, and that ends where a part of the word does.
  std::optional<Replacement> nameIn(const Word& word, std::string_view rest) {
    for (size_t length = word.text.size(); length > 0; --length) {
      if (length < word.text.size() && isAlnum(word.text[length])) continue;
      const auto found = names_.find(word.text.substr(0, length));
      if (found == names_.end()) continue;
      const Word name{word.before, rest.substr(0, length), rest.substr(length, 80)};
      if (isCommonWord(name.text) && (length < word.text.size() || !isUsedAsName(name, found->second.kind))) continue;
      return Replacement{length, alias(found->second)};
    }
    return std::nullopt;
  }

  /// Finds a Slurm host list such as "node[01-04,07]".
  std::optional<Replacement> hostListIn(const Word& word) {
    const size_t open = word.after.find_first_not_of("-_");
    if (open == std::string_view::npos || word.after[open] != '[') return std::nullopt;
    const size_t close = word.after.find_first_not_of("0123456789,-", open + 1);
    if (close == std::string_view::npos || word.after[close] != ']') return std::nullopt;
    const std::string stem = std::string(word.text) + std::string(word.after.substr(0, open));
    for (auto name = names_.lower_bound(stem); name != names_.end() && name->first.starts_with(stem); ++name) {
      if (name->second.kind != NameKind::Host || !parseNumber<uint64_t>(name->first.substr(stem.size()))) continue;
      const std::string list = std::string(word.text) + std::string(word.after.substr(0, close + 1));
      return Replacement{list.size(), alias("hosts", list, list)};
    }
    return std::nullopt;
  }

  std::string alias(const std::string& prefix, const std::string& key, std::string_view original) {
    auto& given = aliases_[prefix];
    const auto [entry, added] = given.try_emplace(key);
    if (added) {
      entry->second = fmt::format("{}-{}", prefix, given.size());
      originals_[prefix].emplace_back(original);
    }
    return entry->second;
  }

  std::string alias(const Name& name) {
    constexpr std::array kPrefixes{"host", "user", "serial"};
    return alias(kPrefixes.at(static_cast<size_t>(name.kind)), name.key, name.spelling);
  }

  std::map<std::string, Name, std::less<>> names_;
  std::map<std::string, Name> irregularNames_;  ///< These names are not a single word.
  std::set<std::string, std::less<>> exempt_;
  std::map<std::string, std::map<std::string, std::string>> aliases_;  ///< By prefix and key.
  std::map<std::string, std::vector<std::string>> originals_;          ///< By prefix, in the order of their numbers.
};

}  // namespace

Redaction redactedWithKey(const Report& report, const KnownNames& known) {
  using Meaning = ReportTexts::Meaning;
  Redactor redactor;
  for (const RankFacts& rank : report.evidence.ranks) redactor.learn(NameKind::Host, rank.host);
  for (const RankFacts& rank : report.evidence.ranks) {
    for (const char* variable : {"SLURMD_NODENAME", "NCCLPROBE_NODE_NAME"})
      redactor.learn(NameKind::Host, lookup(rank.settings, variable).value_or(""));
  }
  if (report.evidence.calls) {  // Findings quote these hosts, and the JSON form lacks them.
    for (const ProcessCalls& process : report.evidence.calls->processes) redactor.learn(NameKind::Host, process.host);
    for (const ProcessSample& sample : report.evidence.calls->samples) redactor.learn(NameKind::Host, sample.host);
  }
  for (const HostFacts& host : report.evidence.hosts) {
    redactor.learnSerial(host.platform.serial);
    for (const IbPort& port : host.rdma.ports) redactor.exempt(port.firmware);
    for (const GpuFacts& gpu : host.gpus) {
      redactor.learnSerial(gpu.serial);
      redactor.exempt(gpu.vbios);
    }
  }
  ReportTexts texts(report);
  texts.rewrite([&](Meaning meaning, const std::string& text) {
    if (meaning == Meaning::Host) redactor.learn(NameKind::Host, text);
    if (meaning == Meaning::Version) redactor.exempt(text.substr(0, text.find(' ')));
    redactor.learnFrom(text);
    return text;
  });
  for (const Attachment& log : report.evidence.attachments) redactor.learnFrom(log.content);
  for (const std::string& host : known.hosts) redactor.learn(NameKind::Host, host);
  for (const std::string& user : known.users) redactor.learn(NameKind::User, user);

  texts.rewrite([&](Meaning meaning, const std::string& text) {
    return meaning == Meaning::Host ? redactor.host(text) : redactor.text(text);
  });
  Report result = texts.report();
  result.redacted = true;
  result.verdict.actions = report.verdict.actions;  // The JSON form lacks them.
  const auto redact = [&](std::string& text) { text = redactor.text(text); };
  for (Action& action : result.verdict.actions) {
    redact(action.what);
    redact(action.result);
    std::ranges::for_each(action.commands, redact);
    std::ranges::for_each(action.caveats, redact);
  }
  for (const Attachment& log : report.evidence.attachments)
    result.evidence.attachments.push_back({redactor.text(log.path), redactor.text(log.content)});
  return {std::move(result), redactor.key()};
}

}  // namespace ncclprobe::report
