#include "model/calls.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace ncclprobe {

std::string describe(const Call& call) {
  if (call.function == Function::Other) return call.note.empty() ? "a collective" : call.note;
  std::string text = name(call.function);
  if (call.count) text += fmt::format(" of {} {}", *call.count, call.type ? name(*call.type) : "elements");
  if (!call.count && call.type) text += " of " + name(*call.type);
  if (call.op && reduces(call.function)) text += fmt::format(" ({})", name(*call.op));
  if (call.peer < 0) return text;
  if (hasRoot(call.function)) text += fmt::format(" with root {}", call.peer);
  if (isTransfer(call.function))
    text += fmt::format(" {} {}", call.function == Function::Send ? "to" : "from", call.peer);
  return text;
}

bool JobCalls::sawNccl() const {
  return std::ranges::any_of(processes, [](const ProcessCalls& one) { return !one.memberships.empty(); }) ||
         std::ranges::any_of(samples, [](const ProcessSample& one) { return !one.communicators.empty(); });
}

std::string JobCalls::rasAnswer() const {
  const auto answered = std::ranges::find_if(hosts, [](const HostSample& host) { return !host.ras.empty(); });
  return answered == hosts.end() ? "" : answered->ras;
}

uint64_t extendHash(uint64_t hash, const Call& call) {
  return extendHash(hash, static_cast<int>(call.function), call.count.value_or(UINT64_MAX),
                    call.type ? static_cast<int>(*call.type) : -1,
                    call.op && reduces(call.function) ? static_cast<int>(*call.op) : -1,
                    hasRoot(call.function) ? call.peer : -1);
}

}  // namespace ncclprobe
