#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "model/report.hpp"

// A type gets a JSON form from a function fieldsOf, which binds each key to a member for both writing and reading.
namespace ncclprobe {

using Json = nlohmann::json;

struct Field {
  using Write = void (*)(Json& object, const Field& field);
  using Read = void (*)(const Json& value, const Field& field);

  /// This one is defined in schema/json.hpp, which is slow to compile.
  template <typename Member>
  Field(const char* name, Member& value);
  Field(const char* name, void* value, Write writer, Read reader)
      : key(name), member(value), write(writer), read(reader) {}

  const char* key;
  void* member;
  Write write;
  Read read;
};
using Fields = std::vector<Field>;

std::string encodeFields(const Fields& fields);
void decodeFields(std::string_view bytes, const Fields& fields);

// Only the types that more than one file needs are listed here.
Fields fieldsOf(HostFacts& it);
Fields fieldsOf(Identity& it);
Fields fieldsOf(RankFacts& it);
Fields fieldsOf(WorkError& it);
Fields fieldsOf(Interface& it);
Fields fieldsOf(NetworkFacts& it);
Fields fieldsOf(ProcessDump& it);
Fields fieldsOf(ExitStatus& it);
Fields fieldsOf(Workload& it);
Fields fieldsOf(Measurement& it);
Fields fieldsOf(Step& it);
Fields fieldsOf(Mismatch& it);
Fields fieldsOf(CopyResult& it);
Fields fieldsOf(LinkResult& it);
Fields fieldsOf(Plan& it);
Fields fieldsOf(BurnIn& it);
Fields fieldsOf(Nic& it);
Fields fieldsOf(LogFacts& it);
Fields fieldsOf(Report& it);
Fields fieldsOf(ScriptCall& it);
Fields fieldsOf(Request& it);
Fields fieldsOf(Reply& it);
Fields fieldsOf(ReachRequest& it);
Fields fieldsOf(ReachReply& it);

/// Gives the form that passes between processes. Unlike JSON text, it carries any bytes in a string.
template <typename T>
std::string encode(const T& value) {
  return encodeFields(fieldsOf(const_cast<T&>(value)));
}

template <typename T>
T decode(std::string_view bytes) {
  T value;
  decodeFields(bytes, fieldsOf(value));
  return value;
}

/// The result of the stage `Result::kStage`, from a live run or a saved report. Empty if that stage gave none.
template <typename Result>
std::optional<Result> stageResult(const Evidence& evidence) {
  const auto found = evidence.stage_results.find(name(Result::kStage));
  return found == evidence.stage_results.end() ? std::nullopt : std::optional(decode<Result>(found->second));
}

}  // namespace ncclprobe
