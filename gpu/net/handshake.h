// How the two ends of a connection prove that they hold one token, without sending it:
//
//   caller    greeting: the protocol's version, and a random challenge
//   listener  a challenge of its own
//   caller    a keyed hash of both, and its hello
//   listener  another keyed hash of both
//
// The caller goes first, so a stranger that calls gets nothing to test guesses against. In place of either of
// its messages, the listener may send the text of an objection.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "net/token.h"

namespace lockstep::net {

constexpr std::uint32_t protocol_version = 5;
std::string make_greeting(std::string_view challenge, std::uint32_t version = protocol_version);

class Handshake {
 public:
  enum class Side : std::uint8_t { caller, listener };

  struct Step {
    std::string reply;      // To send, unless it is empty.
    std::string objection;  // If not empty, the connection ends.
    bool done = false;
  };

  Handshake(Side side, std::string token, std::string challenge, std::string hello = "");

  std::string greeting() const { return make_greeting(challenge_); }
  Step hear(std::string_view message);

  Side side() const { return side_; }
  const std::string& hello() const { return hello_; }  // The caller's.
  Cipher cipher(Side sender) const;                    // Once it is done.

 private:
  Step hear_caller(std::string_view message);
  Step hear_listener(std::string_view message);
  std::string proof(Side prover) const;

  Side side_;
  std::string token_;
  std::string hello_;
  std::string challenge_;
  std::string challenges_;  // The caller's and the listener's, once both are known.
};

}  // namespace lockstep::net
