#pragma once

#include <cstdio>
#include <string_view>

#include "base/clock.hpp"

namespace ncclprobe {

/// Writes to stdout or stderr, and never blocks: the work, the report and the exit code must not depend on a reader.
/// What the reader does not take at once is written when it does.
void say(std::string_view text, std::FILE* stream = stdout);
/// Writes one line to stderr, after the program's name.
void complain(std::string_view message);

inline constexpr Seconds kPatienceWithReader{20};
/// Waits until all that was said is written, or until the reader has taken nothing for this long. Call it before _exit.
/// A normal exit calls it too, and has no limit if a person at a terminal may be reading in a pager.
void drainConsole(Seconds patience = kPatienceWithReader);

}  // namespace ncclprobe
