#include "repro/replay/input.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/files.hpp"
#include "base/text.hpp"
#include "evidence/content.hpp"
#include "evidence/recording.hpp"
#include "repro/replay/source.hpp"
#include "schema/script.hpp"

namespace ncclprobe::repro {
namespace {

constexpr size_t kLargestScript = 256 << 20;
constexpr size_t kMostLocalRanks = 512;

ReplaySource readSource(const std::filesystem::path& path) {
  try {
    if (is_directory(path)) return sourceOf(evidence::readRecordings({path.string()}));
    if (!is_regular_file(path)) throw Error(ErrorKind::Input, "there is no such folder or file");
    if (file_size(path) > kLargestScript) throw Error(ErrorKind::Input, "it is too large to be a script");
    const std::string text = readRegularFile(path, kLargestScript);
    if (evidence::contentOf(text.substr(0, 64)) == evidence::Content::Gzip)
      throw Error(ErrorKind::Input, "it is compressed; unpack it, and name the evidence/script.json of a bundle");
    return {parseScript(text)};
  } catch (const std::exception& error) {
    throw Error(ErrorKind::Input, fmt::format("cannot replay {}: {}", path.string(), error.what()));
  }
}

void checkRankCount(const Evidence& evidence, size_t recorded, const std::string& command) {
  const Plan& plan = evidence.plan.value();
  const bool subset = !plan.ranks.empty() && static_cast<size_t>(plan.ranks.back()) < recorded;
  if (subset || evidence.ranks.size() == recorded) return;
  throw Error(ErrorKind::Usage,
              fmt::format("the recording has {}, not {}. Run{}: {}", counted(recorded, "rank"), evidence.ranks.size(),
                          plan.ranks.empty() ? "" : ", with --ranks chosen from the recording's",
                          plan.launchLine(command, recorded)));
}

}  // namespace

void prepareReplay(ProbeSetup& setup, const std::filesystem::path& path, bool isRankZero, const std::string& command) {
  ReplaySource source;
  std::optional<Error> refusal;
  try {
    if (isRankZero) source = readSource(path);
  } catch (const Error& error) {
    refusal = error;
  }
  setup.local_ranks = static_cast<int>(std::clamp<size_t>(source.script.order.size(), 1, kMostLocalRanks));
  setup.prepare = [source = std::move(source), refusal, command](Evidence& evidence) {
    if (refusal) throw Error(*refusal);
    checkRankCount(evidence, source.script.order.size(), command);
    installReplay(evidence, source);
  };
}

}  // namespace ncclprobe::repro
