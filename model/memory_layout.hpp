#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

// Where one build of a library keeps its data, as its own debug information says.
namespace ncclprobe {

/// The names to look up. A member is written as in C, after its type: "ncclComm.planner.nTasksColl".
struct LayoutRequest {
  std::vector<std::string> members;
  std::vector<std::string> enumerators;
  std::vector<std::string> variables;
};

struct MemberLayout {
  uint64_t offset = 0;
  uint64_t size = 0;   ///< For an array, this is the size of one element.
  uint64_t count = 1;  ///< The number of elements.
};

struct VariableLayout {
  uint64_t address = 0;
  uint64_t size = 0;
};

/// It lacks the names that this build does not have.
struct MemoryLayout {
  std::map<std::string, MemberLayout, std::less<>> members;
  std::map<std::string, uint64_t, std::less<>> type_sizes;
  std::map<std::string, int64_t, std::less<>> enumerators;
  std::map<std::string, VariableLayout, std::less<>> variables;
};

}  // namespace ncclprobe
