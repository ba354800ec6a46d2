#include "evidence/live/ras_answer.hpp"

#include <boost/algorithm/string/replace.hpp>

#include "base/error.hpp"
#include "base/text.hpp"
#include "evidence/calls/plain_data.hpp"
#include "evidence/live/nccl_tables.hpp"

namespace ncclprobe::evidence {
namespace {

using RasValue = PlainData::Value;
using RasProcesses = std::map<std::pair<std::string, int>, ProcessSample>;

int boundedNumber(const RasValue& value, int64_t most) {
  return static_cast<int>(std::clamp<int64_t>(value.integer().value_or(-1), -1, most));
}

void addRasRank(RasProcesses& processes, CommunicatorSample member, const RasValue& rank, bool answered) {
  member.rank = boundedNumber(rank["rank"], kLargestCommunicator);
  if (member.rank < 0 || member.rank >= member.size) return;
  const RasValue status = rank["status"];
  // A process that has destroyed its part of a communicator is listed as missing too.
  if (!answered && status["unresponsive"].integer() != 1 && status["considered_dead"].integer() != 1) return;
  member.starting = status["init_state"].integer().value_or(0) != 0;
  const int error = boundedNumber(status["async_error"], kInProgress);
  member.error = error > 0 && error != kInProgress ? error : 0;
  const std::vector<RasValue> counts = rank["collective_counts"].items();
  for (size_t index = 0; index + 1 < counts.size(); index += 2) {
    if (const int64_t count = counts[index + 1].integer().value_or(0); count > 0)
      member.launched[lowerCase(counts[index].text())] = count;
  }
  const std::pair key(std::string(rank["host"].text()), boundedNumber(rank["pid"], INT32_MAX));
  ProcessSample& process = processes[key];
  std::tie(process.host, process.pid) = key;
  process.remote = true;
  if (!answered) process.state = ProcessState::Silent;
  process.communicators.push_back(std::move(member));
}

/// NCCL 2.28.7 and 2.28.9 leave out a comma in the entry of a missing rank.
PlainData parseRasJson(std::string_view answer) {
  std::vector<std::string> lines = split(answer, '\n');
  for (std::string& line : lines) {
    if (trim(line).starts_with("\"nvml_dev\"") && !line.ends_with(',')) line += ',';
  }
  return PlainData::fromJson(join(lines, "\n"));
}

}  // namespace

std::vector<ProcessSample> processesInRasAnswer(std::string_view answer) {
  PlainData data;
  try {
    data = parseRasJson(answer);
  } catch (const Error&) {
    return {};
  }
  RasProcesses processes;
  for (const RasValue& one : data.root()["communicators"].items()) {
    std::string id = std::string(one["hash"].text()).append(":").append(one["secondary_hash"].text());
    boost::replace_all(id, "0x", "");
    const CommunicatorSample member{.id = id, .size = boundedNumber(one["size"], kLargestCommunicator)};
    for (const RasValue& rank : one["ranks"].items()) addRasRank(processes, member, rank, true);
    for (const RasValue& rank : one["missing_ranks"].items()) addRasRank(processes, member, rank, false);
  }
  const int version = ncclVersionCode(data.root()["nccl_version"].text());
  std::vector<ProcessSample> samples;
  samples.reserve(processes.size());
  for (auto& [key, process] : processes) {
    process.nccl_version = version;
    samples.push_back(std::move(process));
  }
  return samples;
}

std::string countsInRasText(std::string_view answer) {
  std::string counts;
  for (const std::string& line : split(answer, '\n')) {
    if (contains(line, "launched up to") || contains(line, "managed by process")) counts += line + "\n";
  }
  return counts;
}

}  // namespace ncclprobe::evidence
