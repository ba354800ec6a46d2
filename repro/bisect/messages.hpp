#pragma once

#include "evidence/worker_log.hpp"
#include "model/command.hpp"
#include "repro/workers/router.hpp"
#include "schema/fields.hpp"

// The messages between the coordinator of `bisect`, which runs on its first member, and each member.
namespace ncclprobe::evidence {
Fields fieldsOf(LogDigest& it);
}

namespace ncclprobe::repro {

enum class OrderKind {
  Ping,
  Start,
  Collect,   ///< Asks for the records as they are.
  Inspect,   ///< Asks for them with the stacks and counters of a job that stands still.
  Postpone,  ///< That standstill was no hang.
  Stop,
  Exit,
};

/// Goes from the coordinator to a member. A field's comment names the kinds that use it.
struct Order {
  OrderKind kind = OrderKind::Ping;
  Settings settings;  ///< Start, like the next four.
  std::string nccl_lib;
  double stall_timeout = 0;
  double init_timeout = 0;
  int store_port = 0;   ///< A free port on the first member's host.
  int exit_code = 0;    ///< Exit, and Ping for the code so far.
  std::string verdict;  ///< Exit
};
Fields fieldsOf(Order& it);

/// How the command is doing on one member.
struct RunState {
  uint64_t processes = 0;  ///< Those that have called NCCL.
  uint64_t calls = 0;
  uint64_t progress = 0;
  double waited = 0;       ///< The longest that a running process has had a call outstanding without progress.
  double call_waited = 0;  ///< The same, apart from the creation of a communicator.
  uint64_t failures = 0;   ///< The calls that have failed, and the processes that are gone.
  bool alarmed = false;    ///< A deadline has passed.
  std::optional<ExitStatus> exit;
};
Fields fieldsOf(RunState& it);

/// What one member has seen of a run.
struct RunRecords {
  std::string notes;                         ///< As `watch` saves them.
  std::vector<std::string> records;          ///< The contents of its .calls files, from number 1.
  std::vector<evidence::LogDigest> digests;  ///< There is one for each of those, and then some for other text.
  std::string nccl_log;                      ///< That of one process.
  std::string output;                        ///< The command's own, or its end.
};
Fields fieldsOf(RunRecords& it);

enum class NoticeKind { Hello, State, Records, Stopped, Unkillable, Signalled, Unable };

/// Goes from a member to the coordinator.
struct Notice {
  NoticeKind kind = NoticeKind::State;
  std::optional<RunState> state;  ///< State, while the command runs.
  std::optional<RunRecords> records;
  std::string text;      ///< Hello: the host. Signalled: the signal. Unable: why.
  Environment settings;  ///< Hello, like the next two.
  Identity identity;
  std::vector<std::string> libraries;
};
Fields fieldsOf(Notice& it);

using MemberRouter = RouterOf<Order, Notice>;

/// A side that is silent for this long is lost. Reading a job that stands still takes a part of it.
inline constexpr Seconds kMemberSilence{60};
/// Ending a job may wait a minute for a checkpoint, and then for the driver.
inline constexpr Seconds kJobEndingCap{90};

}  // namespace ncclprobe::repro
