#include "model/calls.hpp"

#include <fmt/format.h>

#include "model/json.hpp"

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

uint64_t extendHash(uint64_t hash, const Call& call) {
  const auto mix = [&hash](uint64_t value) {
    hash = (hash ^ value) * 0x9e3779b97f4a7c15U + 1;
    hash ^= hash >> 29U;
  };
  mix(static_cast<uint64_t>(call.function));
  mix(call.count.value_or(UINT64_MAX));
  mix(call.type ? static_cast<uint64_t>(*call.type) : UINT64_MAX);
  mix(call.op && reduces(call.function) ? static_cast<uint64_t>(*call.op) : UINT64_MAX);
  mix(hasRoot(call.function) ? static_cast<uint64_t>(call.peer) : UINT64_MAX);
  return hash;
}

NCCLPROBE_JSON_ENUM(CallSource)
NCCLPROBE_JSON_ENUM(Function)
NCCLPROBE_JSON_ENUM(CallState)
NCCLPROBE_JSON_ENUM(Life)

}  // namespace ncclprobe
