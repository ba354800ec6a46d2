#pragma once

#include <cstdint>
#include <initializer_list>

// Recordings hold these hashes, so a change here needs a new version of their format.
namespace ncclprobe {

constexpr uint64_t mixHash(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15U + 1;
  return hash ^ hash >> 29U;
}

/// -1 stands for an argument that the call does not have, or that was not seen.
constexpr uint64_t extendHash(uint64_t hash, int function, uint64_t count, int type, int op, int root) {
  hash = mixHash(mixHash(hash, function), count);
  for (const int argument : {type, op, root}) hash = mixHash(hash, argument);
  return hash;
}

}  // namespace ncclprobe
