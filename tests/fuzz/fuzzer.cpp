// libFuzzer's entry points. run.py names the target and its folder of seeds in the environment.
#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <set>

#include "base/error.hpp"
#include "tests/fuzz/checks.hpp"
#include "tests/fuzz/mutations.hpp"
#include "tests/fuzz/targets.hpp"

namespace ncclprobe::fuzz {
namespace {

struct Target {
  std::string_view name;
  void (*run)(std::string_view);
  Mutation mutate;
};

constexpr auto kTargets = std::to_array<Target>({
    {"logs", fuzzLogs, mutateLines},
    {"worker_log", fuzzWorkerLog, mutateLines},
    {"numbers", fuzzNumbers, mutateNumber},
    {"spec", fuzzSpec, mutateNumber},
    {"pickle", fuzzDumps, mutatePickle},
    {"dump_json", fuzzDumps, mutateJson},
    {"recording", fuzzRecording, mutateRecording},
    {"nccl_memory", fuzzNcclMemory, mutateNumber},
    {"ras_answer", fuzzRasAnswer, mutateJson},
    {"script", fuzzScript, mutateJson},
    {"report", fuzzReport, mutateJson},
    {"frames", fuzzFrames, mutateNumber},
    {"messages", fuzzMessages, mutateJson},
    {"archive", fuzzArchive, mutateNumber},
});

const Target& chosenTarget() {
  const char* name = std::getenv("NCCLPROBE_FUZZ_TARGET");
  const auto* const found = std::ranges::find(kTargets, name != nullptr ? name : "", &Target::name);
  insist(found != kTargets.end(), "NCCLPROBE_FUZZ_TARGET names a target");
  return *found;
}

std::vector<std::string> readSeeds() {
  const char* folder = std::getenv("NCCLPROBE_FUZZ_SEEDS");
  insist(folder != nullptr, "NCCLPROBE_FUZZ_SEEDS names a folder");
  std::set<std::string> seeds;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    std::ifstream file(entry.path(), std::ios::binary);
    seeds.emplace(std::istreambuf_iterator<char>(file), std::istreambuf_iterator<char>());
  }
  return {seeds.begin(), seeds.end()};
}

}  // namespace
}  // namespace ncclprobe::fuzz

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    ncclprobe::fuzz::chosenTarget().run({reinterpret_cast<const char*>(data), size});
  } catch (const ncclprobe::Error&) {  // A refusal is a right answer.
  }
  return 0;
}

/// libFuzzer's corpus soon fills with inputs that are refused, and changes to single bytes make more of them. So half
/// of all tries start again from a seed, and most keep the input's form.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  static const std::vector<std::string> seeds = ncclprobe::fuzz::readSeeds();
  ncclprobe::fuzz::Random random(seed);
  if (size == 0 || random() % 2 == 0) size = seeds[random() % seeds.size()].copy(reinterpret_cast<char*>(data), most);
  if (random() % 3 == 0) return LLVMFuzzerMutate(data, size, most);
  std::string input(reinterpret_cast<const char*>(data), size);
  // A long input is slow to run, so it often gets more changes at once.
  for (size_t changes = 1 + random() % (random() % 2 == 0 ? 2 : 2 + size / 1000); changes > 0 && !input.empty();
       --changes)
    ncclprobe::fuzz::chosenTarget().mutate(input, random);
  return input.copy(reinterpret_cast<char*>(data), most);
}
