// The transports of several processes, all in this one, and bytes for them to carry.
#pragma once

#include <gtest/gtest.h>

#include "channel_end.h"
#include "support/system.h"

namespace lockstep::test {

// They are joined by one channel.
struct Cluster {
  Cluster(TransportKind kind, int size) {
    for (int process = 0; process < size; ++process)
      transports.push_back(make_transport(kind, net::operating_system(), nullptr));
    ends = open(1);
  }

  std::vector<std::unique_ptr<ChannelEnd>> open(std::uint64_t id) const {
    std::vector<std::unique_ptr<ChannelEnd>> opened;
    for (const auto& transport : transports) opened.push_back(std::make_unique<ChannelEnd>(*transport, id));
    for (int self = 0; self < std::ssize(opened); ++self) {
      for (int other = 0; other < std::ssize(opened); ++other) {
        if (other != self) opened[self]->channel->connect(other, transports[other]->address());
      }
    }
    return opened;
  }

  Channel& operator[](int process) const { return *ends[process]->channel; }
  void remove(int process) {
    ends[process].reset();
    transports[process].reset();
  }

  bool progress() const {  // Returns whether all are idle.
    bool is_idle = true;
    for (const auto& transport : transports) {
      if (transport && transport->progress() != Activity::idle) is_idle = false;
    }
    return is_idle;
  }
  bool comes_to(const std::function<bool()>& holds) const {
    return eventually([&] {
      for (int turn = 0; turn < 100 && !holds(); ++turn) progress();
      return holds();
    });
  }
  Completion flush(int from, int to) const {
    Completion flushed = Completion::pending;
    (*this)[from].flush(to, flushed);
    EXPECT_TRUE(comes_to([&] { return flushed != Completion::pending; }));
    return flushed;
  }

  std::vector<std::unique_ptr<Transport>> transports;
  std::vector<std::unique_ptr<ChannelEnd>> ends;
};

inline net::Bytes payload(std::uint64_t seed, std::size_t size) {
  static const std::vector<std::byte> noise = [] {
    std::vector<std::byte> bytes(3 * Channel::max_message_bytes);
    std::uint32_t state = 1;
    for (std::byte& byte : bytes) byte = static_cast<std::byte>((state = state * 1664525 + 1013904223) >> 24);
    return bytes;
  }();
  return {noise.data() + seed % 1000, size};
}

inline bool same_bytes(net::Bytes one, net::Bytes other) { return net::text_of(one) == net::text_of(other); }

class EachTransport : public testing::TestWithParam<TransportKind> {
 protected:
  void SetUp() override {
    const std::string why = why_unavailable(GetParam(), net::operating_system(), nullptr);
    if (!why.empty()) GTEST_SKIP() << why;
  }
};

inline std::string transport_label(const testing::TestParamInfo<TransportKind>& info) {
  return std::string(name(info.param));
}

}  // namespace lockstep::test
