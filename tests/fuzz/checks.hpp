#pragma once

#include <string_view>

#include "model/report.hpp"

// What a parser has accepted goes the way that it goes in the commands.
namespace ncclprobe::fuzz {

/// Aborts unless it holds.
void insist(bool holds, std::string_view claim);

/// The diagnosis, the verdict, the page and the saved report, which must open again.
void explain(Evidence evidence);
/// All that analyze, summary and diff can make of a saved report.
void present(const Report& report);
/// What a replay does with a script before any worker starts.
void rehearse(const Script& script);

}  // namespace ncclprobe::fuzz
