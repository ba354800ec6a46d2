#include "knowledge/tuning_list.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "knowledge/settings.hpp"

namespace ncclprobe::knowledge {
namespace {

constexpr std::array<std::string_view, 5> kTunedCollectives{"broadcast", "reduce", "allgather", "reducescatter",
                                                            "allreduce"};

/// Reads one collective's part, such as "^LL,LL128". It notes the first word that is none of the choices.
TuningList::Words readWords(std::string_view part, const std::vector<std::string>& choices, std::string& unknownWord) {
  const bool excludes = part.starts_with('^');
  TuningList::Words named;
  for (const std::string& word : split(part.substr(excludes ? 1 : 0), ',')) {
    const auto found = std::ranges::find(choices, lowerCase(word), lowerCase);
    if (found != choices.end()) {
      named.insert(*found);
    } else if (unknownWord.empty()) {
      unknownWord = word;
    }
  }
  TuningList::Words allowed;
  for (const std::string& choice : choices) {
    if (named.contains(choice) != excludes) allowed.insert(choice);
  }
  if (allowed.contains("LL128")) allowed.insert(TuningList::kCheckedLl128);
  return allowed;
}

std::string spellWords(TuningList::Words allowed) {
  allowed.erase(TuningList::kCheckedLl128);
  return join({allowed.begin(), allowed.end()}, ",");
}

}  // namespace

TuningList::TuningList(std::string_view variable, std::string_view value) {
  const std::vector<std::string> choices = words(findSetting(variable)->list_of);
  Words defaults(choices.begin(), choices.end());
  if (defaults.erase("LL128") > 0) defaults.insert(kCheckedLl128);
  allowed.fill(defaults);
  for (const std::string& part : split(value, ';')) {
    if (part.empty()) continue;
    const size_t colon = part.find(':');
    if (colon == std::string::npos) {
      allowed.fill(readWords(part, choices, unknown_word));
      continue;
    }
    const auto* const collective = std::ranges::find(kTunedCollectives, lowerCase(part.substr(0, colon)));
    const Words listed = readWords(part.substr(colon + 1), choices, unknown_word);
    if (collective != kTunedCollectives.end()) {
      allowed.at(collective - kTunedCollectives.begin()) = listed;
    } else if (unknown_word.empty()) {
      unknown_word = part.substr(0, colon);
    }
  }
}

std::string TuningList::text() const {
  const std::string first = spellWords(allowed.front());
  std::string value = first;
  for (size_t index = 1; index < allowed.size(); ++index) {
    const std::string own = spellWords(allowed.at(index));
    if (own != first) value += ";" + std::string(kTunedCollectives.at(index)) + ":" + own;
  }
  return value;
}

}  // namespace ncclprobe::knowledge
