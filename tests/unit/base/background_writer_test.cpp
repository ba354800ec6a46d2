#include "base/background_writer.hpp"

#include <fcntl.h>
#include <gtest/gtest.h>

#include <array>
#include <future>

#include "base/descriptor.hpp"

namespace ncclprobe {
namespace {

class WriterToPipe : public testing::Test {
 protected:
  void open(int flags) {
    std::array<int, 2> ends{};
    ASSERT_EQ(pipe(ends.data()), 0);
    out = Descriptor(ends[0]);
    in = Descriptor(ends[1]);
    fcntl(in.get(), F_SETFL, flags);
  }

  [[nodiscard]] std::string take(size_t bytes) const {
    std::string text(bytes, '\0');
    for (size_t filled = 0; filled < bytes;) filled += read(out.get(), text.data() + filled, bytes - filled);
    return text;
  }

  const std::string flood = std::string(1 << 20, 'x');
  Descriptor out;
  Descriptor in;
  BackgroundWriter writer;
};

TEST_F(WriterToPipe, GivesALateReaderEverythingInOrder) {
  for (const int flags : {0, O_NONBLOCK}) {
    open(flags);
    writer.write(in.get(), flood);
    writer.write(in.get(), "verdict");
    auto reader = std::async(std::launch::async, [&] { return take(flood.size() + 7); });
    writer.drain(Seconds(60));
    EXPECT_TRUE(reader.get() == flood + "verdict");
  }
}

TEST_F(WriterToPipe, GivesUpOnAReaderWhoTakesNothing) {
  open(0);
  writer.write(in.get(), flood);
  writer.drain(Seconds(0.1));
  writer.drain(Seconds::max());
  EXPECT_EQ(take(flood.size()).size(), flood.size()) << "it was still waiting to be written";
}

TEST_F(WriterToPipe, OutlivesAReaderWhoHasGone) {
  open(0);
  out = Descriptor();
  writer.write(in.get(), flood);
  writer.drain(Seconds::max());
  open(0);
  writer.write(in.get(), "next");
  EXPECT_EQ(take(4), "next");
}

}  // namespace
}  // namespace ncclprobe
