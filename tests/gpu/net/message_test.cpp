#include "net/message.h"

#include "net/frame_stream.h"
#include "support/errors.h"

namespace lockstep::test {
namespace {

struct Sample {
  int number;
  std::vector<std::string> texts;
  std::optional<net::ErrorMessage> failure;
  LOCKSTEP_FIELDS(number, texts, failure)
};

TEST(Message, ComesBackWholeOrIsRefusedAsCorrupt) {
  const std::string sent =
      net::encode(Sample{-7, {"", {"a\0b", 3}}, Error(ErrorCode::timeout, "late", true)});
  const auto got = net::decode<Sample>(sent);
  EXPECT_EQ(got.number, -7);
  EXPECT_THAT(got.texts, testing::ElementsAre("", std::string("a\0b", 3)));
  const Error error = got.failure.value().error();
  EXPECT_EQ(error.code(), ErrorCode::timeout);
  EXPECT_STREQ(error.what(), "late");
  EXPECT_TRUE(error.lacks_algorithm());
  for (std::size_t size = 0; size < sent.size(); ++size)
    error_of([&] { net::decode<Sample>(sent.substr(0, size)); }, ErrorCode::corrupt);
}

TEST(Frame, DoesNotOpenWithAnyBitFlippedOrItsEndCutOff) {
  net::BufferPool pool;
  const std::string frame(net::text_of(net::make_frame({"head", ", ", "tail"}, pool)->bytes));
  EXPECT_EQ(net::open_frame(frame), "head, tail");
  for (std::size_t bit = 0; bit < 8 * frame.size(); ++bit) {
    std::string changed = frame;
    changed[bit / 8] = static_cast<char>(changed[bit / 8] ^ (1 << bit % 8));
    EXPECT_EQ(net::open_frame(changed), std::nullopt);
    EXPECT_EQ(net::open_frame(frame.substr(0, bit / 8)), std::nullopt);
  }
}

}  // namespace
}  // namespace lockstep::test
