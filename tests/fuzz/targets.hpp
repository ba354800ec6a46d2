#pragma once

#include <string_view>

// One function for each parser. It may throw Error, and nothing else.
namespace ncclprobe::fuzz {

void fuzzLogs(std::string_view input);
void fuzzWorkerLog(std::string_view input);
void fuzzNumbers(std::string_view input);
void fuzzSpec(std::string_view input);

/// Flight Recorder dumps, one part for each rank; a pickle or JSON, as the seeds are.
void fuzzDumps(std::string_view input);
/// The notes of one `watch`, then a part for each record.
void fuzzRecording(std::string_view input);
void fuzzScript(std::string_view input);

/// The bits in which the memory of a process differs from a sound one.
void fuzzNcclMemory(std::string_view input);
void fuzzRasAnswer(std::string_view input);

/// What comes to rank 0's port, one part for each message; and a message between the coordinator and an agent.
void fuzzFrames(std::string_view input);
void fuzzMessages(std::string_view input);

void fuzzReport(std::string_view input);
void fuzzArchive(std::string_view input);

}  // namespace ncclprobe::fuzz
