#pragma once

#include <string>
#include <vector>

// What the ranks of a watched or attached job were doing when they were last seen.
namespace ncclprobe {

struct RecentCall {
  std::string function;  ///< Such as "allreduce".
  std::string text;      ///< The whole call, with its number and communicator.
  bool finished = false;
  bool unfinished = false;  ///< If neither is set, that could not be seen.
};

struct RankActivity {
  int rank = -1;
  std::string host;
  int pid = 0;
  std::string state;  ///< Such as "waits for its GPU".
  std::string place;  ///< The innermost line of the job's own Python code.
  std::vector<RecentCall> calls;
};

struct RankWait {
  std::vector<int> waiters;
  std::vector<int> awaited;
  std::string text;
};

struct JobActivity {
  std::string summary;              ///< What was seen, if nothing is wrong: "the job is moving".
  std::vector<RankActivity> ranks;  ///< Of a large job, only the culprits and some others are here.
  std::vector<RankWait> waits;
};

}  // namespace ncclprobe
