#include "evidence/line_splitter.hpp"

#include <iconv.h>

#include <algorithm>
#include <utility>

#include "base/error.hpp"

namespace ncclprobe::evidence {
namespace {

constexpr auto kNotFound = std::string_view::npos;

/// The length of the colour code that the text starts with, or 0. JSON, Python and rsyslog spell the escape out.
size_t colourBytes(std::string_view text) {
  for (const std::string_view start : {"\x1b[", "\\u001b[", "\\x1b[", "\\033[", "#033[", "^[["}) {
    if (text.starts_with(start))
      return std::min(text.find_first_not_of("0123456789;?", start.size()), text.size() - 1) + 1;
  }
  return 0;
}

bool isPlain(std::string_view text) {
  return text.find('\x1b') == kNotFound && text.find('\xc2') == kNotFound && text.find("\\u00") == kNotFound;
}

}  // namespace

std::string withoutColours(std::string_view line) {
  std::string plain;
  while (!line.empty()) {
    const size_t run = std::min(line.find_first_of("\x1b\\#^"), line.size());
    const size_t colour = colourBytes(line.substr(run));
    const size_t kept = std::min(run + (colour == 0 ? 1 : 0), line.size());
    plain += line.substr(0, kept);
    line.remove_prefix(kept + colour);
  }
  return plain;
}

std::string LineSplitter::decodeUtf16(std::string_view bytes) {
  undecoded_ += bytes;
  std::string text(2 * undecoded_.size(), '\0');
  char* in = undecoded_.data();
  char* out = text.data();
  size_t inLeft = undecoded_.size();
  size_t outLeft = text.size();
  while (iconv(utf16_.get(), &in, &inLeft, &out, &outLeft) == SIZE_MAX && errno == EILSEQ) {
    in += sizeof(char16_t);  // An unpaired surrogate is left out.
    inLeft -= sizeof(char16_t);
  }
  undecoded_.erase(0, undecoded_.size() - inLeft);
  text.resize(text.size() - outLeft);
  return text;
}

void LineSplitter::append(std::string_view bytes, const Sink& sink) {
  if (bytes.empty()) return;
  const bool first = !std::exchange(started_, true);
  if (first && (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff"))) {
    iconv_t handle = iconv_open("UTF-8", "UTF-16");
    if (reinterpret_cast<intptr_t>(handle) == -1) throw systemError("cannot decode UTF-16");
    utf16_.reset(handle, iconv_close);
  }
  if (first && bytes.starts_with("\xef\xbb\xbf")) bytes.remove_prefix(3);
  if (!utf16_ && bytes.find('\0') == kNotFound) return split(bytes, sink);
  std::string text = utf16_ ? decodeUtf16(bytes) : std::string(bytes);
  std::erase(text, '\0');
  split(text, sink);
}

void LineSplitter::split(std::string_view bytes, const Sink& sink) {
  const bool clean = isPlain(bytes) && bytes.find('\r') == kNotFound;  // Checking each line is far slower.
  for (size_t end = bytes.find('\n'); end != kNotFound; end = bytes.find('\n')) {
    const std::string_view line = bytes.substr(0, end);
    if (clean && pending_.empty() && end > 0 && end <= kLineBytes) {
      sink(line, number_);
    } else {
      emit(pending_.empty() ? line : pending_.append(line), sink);
    }
    pending_.clear();
    ++number_;
    bytes.remove_prefix(end + 1);
  }
  pending_ += bytes;
  if (pending_.size() <= kLineBytes) return;
  const size_t lastReturn = pending_.rfind('\r');
  const size_t done =
      lastReturn != kNotFound && pending_.size() - lastReturn < kLineBytes ? lastReturn : pending_.size();
  emit(std::string_view(pending_).substr(0, done), sink);
  pending_.erase(0, done);
}

/// A progress bar redraws itself after a carriage return, within one line.
void LineSplitter::emit(std::string_view line, const Sink& sink) {
  while (!line.empty()) {
    std::string_view piece = line.substr(0, kLineBytes);
    piece = piece.substr(0, piece.find('\r'));
    if (!piece.empty()) sink(plain(piece), number_);
    line.remove_prefix(std::max<size_t>(piece.size(), 1));
  }
}

std::string_view LineSplitter::plain(std::string_view line) {
  if (isPlain(line)) return line;
  plain_.clear();
  while (!line.empty()) {
    const auto special = [](char byte) { return byte == '\x1b' || byte == '\xc2' || byte == '\\'; };
    const size_t run = std::ranges::find_if(line, special) - line.begin();
    plain_ += line.substr(0, run);
    line.remove_prefix(run);
    if (const size_t colour = colourBytes(line)) {
      line.remove_prefix(colour);
    } else if (!line.empty()) {
      const bool noBreakSpace = line.starts_with("\xc2\xa0");
      plain_ += noBreakSpace ? ' ' : line.front();
      line.remove_prefix(noBreakSpace ? 2 : 1);
    }
  }
  return plain_;
}

uint64_t LineSplitter::finish(const Sink& sink) {
  emit(pending_, sink);
  return pending_.empty() ? number_ - 1 : number_;
}

}  // namespace ncclprobe::evidence
