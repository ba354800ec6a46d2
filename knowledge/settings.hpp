#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "base/environment.hpp"
#include "knowledge/causes.hpp"
#include "knowledge/sign.hpp"

// NCCL's environment variables, and the values that the search tries as workarounds.
namespace ncclprobe::knowledge {

/// What a switch is likely to cost a job, the cheapest first.
enum class Cost { None, Slight, Moderate, Heavy, Transport, Network };

/// A part of NCCL that a trial may use, as its log shows. The default fits every trial.
struct Feature {
  /// When to assume that a trial used it, if the trial failed before it had logged all its transports.
  enum class Assumed { Never, IfHinted, WithinHost, BetweenHosts };
  /// `Ib` is either of the two after it: NCCL's own verbs transport, or that of the HPC-X plugin.
  enum class Network { Any, Ib, OwnIb, PluginIb, Plugin, NotSockets };

  std::vector<std::string_view> transports;  ///< Each is part of the name of a transport in the log.
  Assumed assumed = Assumed::Never;
  Network network = Network::Any;
  bool collectives = false;  ///< It matters only once several ranks have reached a collective.
};

/// What raw peer copies that failed or were slow say about a switch.
enum class BadCopies { Irrelevant, PointToIt, PointElsewhere };

/// A value that the search tries.
struct Switch {
  std::string_view name;  ///< Reports save it, so it never changes.
  /// The search narrows it to what the user's own value allows. It is empty if the search computes it from preflight's
  /// facts, or if the switch unsets the variable.
  std::string_view value;
  bool unsets = false;
  Cost cost = Cost::Slight;
  std::string_view topic;         ///< Switches of one topic are never combined. By default, the topic is the variable.
  std::string_view includes;      ///< A cheaper switch of its topic, which cures nothing that this one does not.
  std::string_view clashes_with;  ///< A switch of another topic that NCCL cannot follow together with this one.
  Settings also;                  ///< Other variables that it sets.

  // When it applies.
  Feature acts_on;
  int from_version = 0;
  int before_version = 0;  ///< 0 means no limit.
  bool allreduce_only = false;
  std::vector<Sign> hints;  ///< A warning with one of these signs points to it, so it is tried early.
  bool (*hinted_by_value)(std::string_view) = nullptr;  ///< So may the user's own value of the variable.
  BadCopies bad_copies = BadCopies::Irrelevant;
  bool needs_hint = false;
  /// The hints show that NCCL cannot work with the user's own value at all. Only then may a switch replace that value.
  bool replaces_refused = false;
  std::vector<Sign> useless_after;  ///< It cannot cure a failure whose warnings show one of these.
  bool tried_first = false;
  bool in_plainest = false;  ///< It belongs to the plainest NCCL of all, which is the search's last try.

  /// NCCL has obeyed it only if the log no longer shows `removes`, and still shows `keeps`.
  std::optional<Feature> removes;
  Feature keeps;
  /// It changes which links a collective uses, so it may pass by leading that one collective around a bad part.
  bool reroutes = false;

  /// The finding that its passing stands for. Empty if another detector reports that.
  std::optional<CauseId> means = "setting-cures"_cause;
  std::string_view switches_off;  ///< What the finding's title says is off. If empty, the title gives the setting.
};

enum class Agreement {
  Required,
  Logged,     ///< It is required, and NCCL logs the variable on every rank that has it, so logs can be compared.
  MayDiffer,  ///< It describes a rank's own host or its logging. This holds for every name that begins alike.
};

/// How to tell which of two values allows less.
enum class Form {
  Choice,    ///< No value allows less than another.
  Disables,  ///< 1 switches a feature off.
  Enables,   ///< 0 switches a feature off, and 1 forces it on.
  Ceiling,   ///< A count that NCCL stays below.
  Name,      ///< It names the one that NCCL may use, or "none".
  Level,     ///< The greatest distance: one of kLevels, or a number.
  List,      ///< See TuningList.
};

/// From the nearest to the furthest.
inline constexpr std::string_view kLevels = "LOC NVL NVB C2C PIX PXB P2C PXN PHB SYS";

struct Setting {
  std::string_view variable;
  Agreement agreement = Agreement::Required;
  Form form = Form::Choice;      ///< Read it with `formOf`, which also goes by the variable's name.
  std::string_view list_of;      ///< The words of a list. The first is the plainest, which works on all hardware.
  bool picks_transport = false;  ///< A user who sets it may have chosen a slow transport within a host on purpose.
  std::string_view defaults;     ///< The values that mean the same as leaving it unset.
  bool read_late = false;        ///< Only the ranks that come to need it read it, so a missing line shows nothing.
  std::vector<Switch> switches;
};

/// A variable without a row must agree between ranks, and nothing else is known of it.
const std::vector<Setting>& settings();
/// These two return null if there is no such row.
const Setting* findSetting(std::string_view variable);
const Switch* findSwitch(std::string_view name);
Form formOf(std::string_view variable);

// The search's two changes that have no variable, and so no row.
inline constexpr std::string_view kEqualSettings = "equal-settings";
inline constexpr std::string_view kOtherLibrary = "nccl-lib";

/// Whether this NCCL_PROTO takes LL128 past NCCL's check of the hardware, as naming it or excluding only others does.
bool forcesLl128(std::string_view protocols);

}  // namespace ncclprobe::knowledge
