#include <cstring>

#include "evidence/live/nccl_memory.hpp"
#include "evidence/live/ras_answer.hpp"
#include "tests/fuzz/checks.hpp"
#include "tests/fuzz/targets.hpp"

namespace ncclprobe::fuzz {
namespace {

constexpr uint64_t kMagicOffset = 1 << 20;

/// Each member is one byte, so that any byte is a pointer into the input. The magic numbers lie outside it.
MemoryLayout smallLayout() {
  const LayoutRequest request = evidence::ncclLayoutRequest();
  MemoryLayout layout;
  for (const std::string& member : request.members) {
    uint64_t& size = layout.type_sizes[member.substr(0, member.find('.'))];
    layout.members[member] = member.ends_with("Magic") ? MemberLayout{kMagicOffset, 8} : MemberLayout{size++, 1, 4};
  }
  for (const std::string& enumerator : request.enumerators)
    layout.enumerators[enumerator] = std::ssize(layout.enumerators) % 5;
  for (const std::string& variable : request.variables)
    layout.variables[variable] = {256 + 8 * layout.variables.size(), 16};
  return layout;
}

}  // namespace

void fuzzNcclMemory(std::string_view input) {
  const auto read = [&](uint64_t address, size_t size) {
    constexpr uint64_t kMagic = 0x0280028002800280;
    if (address >> 8 == kMagicOffset >> 8) return std::string(reinterpret_cast<const char*>(&kMagic), sizeof kMagic);
    return std::string(input.substr(std::min<uint64_t>(address, input.size()), size));
  };
  const MemoryLayout layout = smallLayout();
  JobCalls job{.attached = true};
  job.samples.push_back({.memory_read = true, .communicators = evidence::readNcclState(layout, read).communicators});
  for (const CommunicatorSample& own : job.samples.front().communicators)
    insist(own.rank >= 0 && own.rank < own.size, "a rank lies within its communicator");
  explain({.calls = std::move(job)});
}

void fuzzRasAnswer(std::string_view input) {
  JobCalls job{.attached = true};
  job.samples = distinctRanks(evidence::processesInRasAnswer(input));
  explain({.calls = std::move(job)});
}

}  // namespace ncclprobe::fuzz
