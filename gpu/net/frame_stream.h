// Messages with a length and a CRC-32, over a socket that never blocks. A message may announce a body, which
// follows it bare, and goes from the sender's memory to the receiver's with no copy but the kernel's.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "net/loan.h"
#include "net/platform.h"

namespace lockstep::net {

// A message may be given in parts, to spare a copy.
struct Parts {
  std::size_t size() const { return head.size() + middle.size() + tail.size(); }
  std::string joined() const { return std::string(head).append(middle).append(tail); }

  std::string_view head, middle, tail;
};

// The bytes that carry a message.
Loan make_frame(Parts message, BufferPool& pool);
std::optional<std::string_view> open_frame(std::string_view frame);  // Nothing if it is damaged.
constexpr std::size_t frame_prefix_bytes = 12;

class FrameStream {
 public:
  explicit FrameStream(std::unique_ptr<Socket> socket) : socket_(std::move(socket)) {}

  Socket& socket() const { return *socket_; }

  // What the socket does not take at once is queued: a copy of the message, and the body itself. Once writing
  // has failed, all is dropped, and the stream ends after what has already come.
  void send(Parts message, Loan body = nullptr);
  void flush();
  std::size_t queued_bytes() const { return queued_bytes_; }

  // Reads once: the rest of a body, or of a frame but at least `read_ahead` bytes from its start. False at
  // the end of the stream, or after an error.
  bool fill(std::size_t read_ahead);
  // The next whole message, which lasts until `fill`. Nothing if there is none yet, or after damage.
  std::optional<std::string_view> next(std::size_t most_bytes);
  void expect_body(Loan room);  // For the message that `next` has just given.
  bool take_body();             // Whether one has come whole, and is now let go of.
  bool is_midway() const { return body_ || wanted_ > 0; }
  std::uint64_t bytes_read() const { return bytes_read_; }
  bool damaged() const { return damaged_; }
  int error() const { return error_; }  // The first errno, or 0.

 private:
  std::size_t write_some(std::initializer_list<std::string_view> pieces);
  void enqueue(Loan bytes, std::size_t written);
  bool read_into(std::span<char> room, std::size_t& filled);

  std::unique_ptr<Socket> socket_;
  std::deque<Loan> queue_;
  std::size_t front_written_ = 0;
  std::size_t queued_bytes_ = 0;
  std::vector<char> input_;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
  std::size_t wanted_ = 0;  // The size of the frame that is half read.
  std::uint64_t bytes_read_ = 0;
  Loan body_;
  std::size_t body_read_ = 0;
  bool damaged_ = false;
  int error_ = 0;
};

}  // namespace lockstep::net
