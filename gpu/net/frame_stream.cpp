#include "net/frame_stream.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <utility>

#include "lockstep/crc32.h"

namespace lockstep::net {
namespace {

struct FramePrefix {
  std::uint32_t size;
  std::uint32_t inverted_size;  // Or a damaged size would wait for bytes that never come.
  std::uint32_t crc;
};

FramePrefix prefix_of(Parts message) {
  const auto size = static_cast<std::uint32_t>(message.size());
  return {size, ~size,
          crc32(bytes_of(message.tail), crc32(bytes_of(message.middle), crc32(bytes_of(message.head))))};
}

}  // namespace

Loan make_frame(Parts message, BufferPool& pool) {
  const FramePrefix prefix = prefix_of(message);
  Loan frame = pool.take(sizeof prefix + prefix.size);
  std::byte* end = frame->bytes.data();
  for (const std::string_view piece : {image_of(prefix), message.head, message.middle, message.tail})
    end = copy(bytes_of(piece), end);
  return frame;
}

std::optional<std::string_view> open_frame(std::string_view frame) {
  static_assert(sizeof(FramePrefix) == frame_prefix_bytes);
  const std::string_view message = frame.substr(std::min(frame.size(), frame_prefix_bytes));
  if (!frame.starts_with(image_of(prefix_of({message})))) return std::nullopt;
  return message;
}

std::size_t FrameStream::write_some(std::initializer_list<std::string_view> pieces) {
  const std::ptrdiff_t written = socket_->write(pieces);
  if (written < 0 && written != -EAGAIN) error_ = static_cast<int>(-written);
  return std::max<std::ptrdiff_t>(written, 0);
}

void FrameStream::enqueue(Loan bytes, std::size_t written) {
  if (written == bytes->bytes.size()) return;
  if (queue_.empty()) front_written_ = written;
  queued_bytes_ += bytes->bytes.size() - written;
  queue_.push_back(std::move(bytes));
}

void FrameStream::send(Parts message, Loan body) {
  if (error_ != 0) return;
  const FramePrefix prefix = prefix_of(message);
  const auto pieces = {image_of(prefix), message.head, message.middle, message.tail,
                       body ? text_of(body->bytes) : ""};
  const std::size_t written = queue_.empty() ? write_some(pieces) : 0;
  if (error_ != 0) return;
  const std::size_t frame_bytes = sizeof prefix + prefix.size;
  if (written < frame_bytes) {
    const auto frame = std::make_shared<std::string>(std::string(image_of(prefix)) + message.joined());
    enqueue(lend(bytes_of(*frame), frame), written);
  }
  if (body) enqueue(std::move(body), written - std::min(written, frame_bytes));
}

void FrameStream::flush() {
  while (error_ == 0 && !queue_.empty()) {
    const std::string_view rest = text_of(queue_.front()->bytes).substr(front_written_);
    const std::size_t written = write_some({rest, queue_.size() > 1 ? text_of(queue_[1]->bytes) : ""});
    queued_bytes_ -= written;
    for (front_written_ += written; !queue_.empty() && front_written_ >= queue_.front()->bytes.size();
         queue_.pop_front())
      front_written_ -= queue_.front()->bytes.size();
    if (written == 0 || front_written_ > 0) break;
  }
  if (error_ == 0) return;
  queue_.clear();
  queued_bytes_ = 0;
}

bool FrameStream::read_into(std::span<char> room, std::size_t& filled) {
  const std::ptrdiff_t got = socket_->read(room.subspan(filled));
  filled += std::max<std::ptrdiff_t>(got, 0);
  bytes_read_ += std::max<std::ptrdiff_t>(got, 0);
  if (got > 0 || got == -EAGAIN) return true;
  if (error_ == 0) error_ = static_cast<int>(-got);
  return false;
}

bool FrameStream::fill(std::size_t read_ahead) {
  if (body_)
    return read_into({reinterpret_cast<char*>(body_->bytes.data()), body_->bytes.size()}, body_read_);
  if (begin_ > 0) std::memmove(input_.data(), input_.data() + begin_, end_ - begin_);
  end_ -= std::exchange(begin_, 0);
  const std::size_t limit = std::max({read_ahead, wanted_, end_ + 1});
  input_.resize(std::max(input_.size(), limit));
  return read_into({input_.data(), limit}, end_);
}

void FrameStream::expect_body(Loan room) {
  body_read_ = std::min(end_ - begin_, room->bytes.size());
  copy(bytes_of({input_.data() + begin_, body_read_}), room->bytes.data());
  begin_ += body_read_;
  body_ = std::move(room);
}

bool FrameStream::take_body() {
  if (!body_ || body_read_ < body_->bytes.size()) return false;
  body_ = nullptr;
  return true;
}

std::optional<std::string_view> FrameStream::next(std::size_t most_bytes) {
  FramePrefix prefix{};
  if (damaged_ || body_ || end_ - begin_ < sizeof prefix) return std::nullopt;
  std::memcpy(&prefix, input_.data() + begin_, sizeof prefix);
  damaged_ = prefix.size != ~prefix.inverted_size || prefix.size > most_bytes;
  if (damaged_) return std::nullopt;
  wanted_ = sizeof prefix + prefix.size;
  if (end_ - begin_ < wanted_) return std::nullopt;
  const std::optional<std::string_view> message = open_frame({input_.data() + begin_, wanted_});
  begin_ += std::exchange(wanted_, 0);
  damaged_ = !message;
  return message;
}

}  // namespace lockstep::net
