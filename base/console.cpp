#include "base/console.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>

#include "base/background_writer.hpp"
#include "base/text.hpp"

namespace ncclprobe {
namespace {

bool streamsAreOneFile() {
  struct stat out {};
  struct stat error {};
  return fstat(STDOUT_FILENO, &out) == 0 && fstat(STDERR_FILENO, &error) == 0 && out.st_dev == error.st_dev &&
         out.st_ino == error.st_ino;
}

void drainAtExit() {
  const bool attended = isatty(STDIN_FILENO) != 0 || isatty(STDERR_FILENO) != 0;
  drainConsole(attended ? Seconds::max() : kPatienceWithReader);
}

/// A blocked stdout does not hold up stderr. Streams that lead to one file share a writer, which keeps their order.
struct Console {
  Console() { std::atexit(drainAtExit); }

  BackgroundWriter out;
  BackgroundWriter error = streamsAreOneFile() ? out : BackgroundWriter();
};

/// It is never destroyed, because other threads may still speak while the process exits.
Console& console() {
  static Console* const kConsole = new Console;
  return *kConsole;
}

}  // namespace

void say(std::string_view text, std::FILE* stream) {
  (stream == stderr ? console().error : console().out).write(fileno(stream), text);
}

void complain(std::string_view message) { say("ncclprobe: " + printable(message) + "\n", stderr); }

void drainConsole(Seconds patience) {
  console().out.drain(patience);
  console().error.drain(patience);
}

}  // namespace ncclprobe
