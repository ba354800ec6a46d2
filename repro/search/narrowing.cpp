#include "repro/search/narrowing.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "base/text.hpp"
#include "knowledge/settings.hpp"
#include "knowledge/tuning_list.hpp"

namespace ncclprobe::repro {
namespace {

using knowledge::Form;
using knowledge::TuningList;

/// By default NCCL goes as far as PXB, and further on some hardware. So the default ranks just above PXB.
int64_t breadthOfLevel(const std::string& value) {
  constexpr std::array kNumbered{"LOC", "PIX", "PXB", "PHB", "SYS"};
  const std::vector<std::string> levels = words(knowledge::kLevels);
  const auto number = parseNumber<size_t>(value);
  const auto found = std::ranges::find(levels, number ? kNumbered.at(std::min(*number, kNumbered.size() - 1)) : value);
  return found != levels.end() ? 2 * (found - levels.begin()) : breadthOfLevel("PXB") + 1;
}

/// Orders a variable's values by how much they allow. NCCL reads numbers with strtoll, so "true" is 0.
int64_t breadthOf(Form form, const OwnValues::Value& value) {
  const std::string text = value.value_or("");
  const int64_t number = std::strtoll(text.c_str(), nullptr, 0);
  switch (form) {
    case Form::Disables:  // Some of these obey only 1.
      return number == 1 ? 0 : number != 0 ? 1 : 2;
    case Form::Enables:  // 2 leaves it to NCCL, as no value does.
      return text.empty() || number == 2 ? 1 : number == 0 ? 0 : 2;
    case Form::Ceiling:
      return number > 0 ? number : std::numeric_limits<int64_t>::max();
    case Form::Name:
      return text.empty() ? 2 : lowerCase(text) == "none" ? 0 : 1;
    case Form::Level:
      return breadthOfLevel(text);
    default:
      return 0;
  }
}

/// The value that allows no more than NCCL's default, for where the variable cannot be unset.
OwnValues::Value inPlaceOfDefault(Form form) {
  if (form == Form::Level) return "PXB";
  return form == Form::Disables || form == Form::Enables ? OwnValues::Value("0") : std::nullopt;
}

void keepShared(TuningList& list, const TuningList& other) {
  for (size_t index = 0; index < list.allowed.size(); ++index)
    std::erase_if(list.allowed.at(index), [&](const auto& word) { return !other.allowed.at(index).contains(word); });
}

bool spellsNothing(const TuningList::Words& allowed) {
  return allowed.size() == allowed.count(TuningList::kCheckedLl128);
}

/// aws-ofi-nccl sets NCCL_PROTO=Simple where LL would corrupt data, but only if the variable is unset. No plugin is
/// trusted not to do the same, except HPC-X's, whose networks are IBext and UCX.
bool pluginMayChooseProtocol(const RankFacts& rank, const Trial& failure) {
  const auto unknown = [](const std::string& network) {
    return network != "Socket" && network != "IB" && !network.starts_with("IBext") && !network.starts_with("UCX");
  };
  return failure.networks.empty() ? !rank.identity.process.net_plugin.value_or("").empty()
                                  : std::ranges::any_of(failure.networks, unknown);
}

/// The ports that a filter's entries name, each as a whole name with its port. They keep the entry's rail and plane.
std::string listPorts(const std::vector<IbPort>& ports, std::string_view filter) {
  const std::string exact = filter.starts_with('=') ? "=" : "";
  const std::vector<std::string> entries = split(filter.starts_with('^') ? "" : filter.substr(exact.size()), ',');
  std::vector<std::string> names;
  for (const IbPort& port : ports) {
    const auto entry = std::ranges::find_if(entries, [&](const std::string& each) {
      return !each.empty() && passesFilter(port.device, exact + each, port.port);
    });
    const size_t rail = entry == entries.end() ? std::string::npos : entry->find(':', entry->find(':') + 1);
    names.push_back(
        fmt::format("{}:{}{}", port.device, port.port, rail == std::string::npos ? "" : entry->substr(rail)));
  }
  return "=" + join(names, ",");
}

}  // namespace

OwnValues::OwnValues(std::string variable, const Evidence& known, const Trial& failure)
    : variable_(std::move(variable)) {
  for (const RankFacts& rank : known.ranks) {
    const Value value = rank.setting(variable_);
    values_.insert(value);
    inFile_ = inFile_ || rank.identity.process.file_settings.contains(variable_);
    mayBeSimpleOnly_ =
        mayBeSimpleOnly_ || (variable_ == "NCCL_PROTO" && !value && pluginMayChooseProtocol(rank, failure));
  }
}

std::optional<std::string> OwnValues::narrowedTo(const std::string& wanted) const {
  const Form form = knowledge::formOf(variable_);
  if (form == Form::List) return narrowedList(wanted);
  const auto same = [&](const Value& own) {
    const bool numeric = form != Form::Name && form != Form::Choice;
    return numeric ? breadthOf(form, own) == breadthOf(form, wanted) : lowerCase(own.value_or("")) == lowerCase(wanted);
  };
  const auto allows = [&](const Value& own) { return same(own) || breadthOf(form, own) > breadthOf(form, wanted); };
  if (std::ranges::all_of(values_, same) || !std::ranges::all_of(values_, allows)) return std::nullopt;
  return wanted;
}

OwnValues::Value OwnValues::common(const Value& usual) const {
  const Form form = knowledge::formOf(variable_);
  if (form == Form::List) return commonList();
  // `usual` may be a value from nccl.conf that no rank sees.
  Value narrowest = form == Form::Choice || values_.contains(usual) ? usual : *values_.rbegin();
  for (const Value& own : values_) {
    if (breadthOf(form, own) < breadthOf(form, narrowest)) narrowest = own;
  }
  return !narrowest && inFile_ ? inPlaceOfDefault(form) : narrowest;
}

bool OwnValues::replacedBy(const Value& value) const {
  return std::ranges::any_of(values_, [&](const Value& own) { return own && own != value; });
}

std::optional<std::string> OwnValues::narrowedList(const std::string& wanted) const {
  const TuningList asked(variable_, wanted);
  TuningList shared(variable_, values_.begin()->value_or(""));
  for (const Value& own : values_) keepShared(shared, {variable_, own.value_or("")});
  TuningList result = shared;
  keepShared(result, asked);
  for (size_t index = 0; index < result.allowed.size(); ++index) {
    TuningList::Words& allowed = result.allowed.at(index);
    if (!spellsNothing(allowed)) continue;
    // Simple is the one way out of a forced LL128, and is safe everywhere. Any other collective keeps what it has.
    const bool forced = shared.allowed.at(index) == TuningList::Words{"LL128", TuningList::kCheckedLl128} &&
                        asked.allowed.at(index).contains("Simple");
    allowed = forced ? TuningList::Words{"Simple"} : shared.allowed.at(index);
    if (spellsNothing(allowed)) return std::nullopt;
  }
  if (result.allowed == shared.allowed || (mayBeSimpleOnly_ && result.text() != "Simple")) return std::nullopt;
  return result.allowed == asked.allowed ? wanted : result.text();
}

OwnValues::Value OwnValues::commonList() const {
  TuningList shared(variable_, mayBeSimpleOnly_ ? "Simple" : values_.begin()->value_or(""));
  for (const Value& own : values_) keepShared(shared, {variable_, own.value_or("")});
  for (TuningList::Words& allowed : shared.allowed) {
    if (spellsNothing(allowed)) allowed = {words(knowledge::findSetting(variable_)->list_of).front()};
  }
  const auto fits = [&](const Value& own) {
    const TuningList list(variable_, own.value_or(""));
    return (own || !inFile_) && list.unknown_word.empty() && list.allowed == shared.allowed;
  };
  const auto spelled = std::ranges::find_if(values_, fits);
  return spelled != values_.end() ? *spelled : shared.text();
}

std::optional<std::string> withoutCard(const std::set<std::string>& filters, const std::vector<IbPort>& ports,
                                       const std::string& device) {
  const auto wanted = [&](const IbPort& port) {
    const auto passes = [&](const std::string& filter) { return passesFilter(port.device, filter, port.port); };
    return port.active() && port.device != device && std::ranges::all_of(filters, passes);
  };
  std::vector<IbPort> left;
  std::ranges::copy_if(ports, std::back_inserter(left), wanted);
  if (left.empty()) return std::nullopt;
  const std::string& own = *filters.begin();
  if (filters.size() == 1 && own.empty()) return "^=" + device;
  // In a list of prefixes, mlx5_1 would exclude mlx5_10 too.
  const std::string longer = own + "," + device;
  const auto stays = [&](const IbPort& port) { return passesFilter(port.device, longer, port.port); };
  if (filters.size() == 1 && own.starts_with('^') && std::ranges::all_of(left, stays)) return longer;
  return listPorts(left, own);
}

}  // namespace ncclprobe::repro
