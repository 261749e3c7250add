#include "net/token.h"

#include <sodium.h>

#include <array>

#include "net/bytes.h"
#include "vocabulary/fail.h"

namespace lockstep::net {
namespace {

static_assert(crypto_generichash_BYTES == crypto_secretbox_KEYBYTES);

void start_sodium() {
  static const bool started = sodium_init() >= 0;
  if (!started) fail(ErrorCode::unavailable, "libsodium cannot start");
}

unsigned char* octets(std::string& text) { return reinterpret_cast<unsigned char*>(text.data()); }
const unsigned char* octets(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

}  // namespace

// Processes that have not met yet must get one result, so the salt is fixed.
std::string stretch_token(std::string_view token) {
  constexpr std::string_view salt = "lockstep's token";
  static_assert(salt.size() == crypto_pwhash_SALTBYTES);
  constexpr unsigned passes = 2;
  constexpr std::size_t memory_bytes = 19 << 20;
  if (token.empty()) return "";
  // Each join asks again.
  thread_local std::array<char, crypto_generichash_BYTES> latest_hash, latest_key;
  const std::string hash = keyed_hash(salt, token);
  if (same_hash(hash, {latest_hash.data(), latest_hash.size()}))
    return {latest_key.data(), latest_key.size()};
  std::string key(crypto_generichash_KEYBYTES, '\0');
  if (crypto_pwhash(octets(key), key.size(), token.data(), token.size(), octets(salt), passes, memory_bytes,
                    crypto_pwhash_ALG_ARGON2ID13) != 0) {
    fail(ErrorCode::out_of_memory, "there is no memory left to hash the token");
  }
  hash.copy(latest_hash.data(), latest_hash.size());
  key.copy(latest_key.data(), latest_key.size());
  return key;
}

std::string keyed_hash(std::string_view key, std::string_view text) {
  start_sodium();
  std::string sized_key(crypto_generichash_KEYBYTES, '\0');
  std::string hash(crypto_generichash_BYTES, '\0');
  crypto_generichash(octets(sized_key), sized_key.size(), octets(key), key.size(), nullptr, 0);
  crypto_generichash(octets(hash), hash.size(), octets(text), text.size(), octets(sized_key),
                     sized_key.size());
  return hash;
}

bool same_hash(std::string_view one, std::string_view other) {
  return one.size() == other.size() && sodium_memcmp(one.data(), other.data(), one.size()) == 0;
}

std::string Cipher::next_nonce() {
  std::string nonce(image_of(++messages_));
  nonce.resize(crypto_secretbox_NONCEBYTES);
  return nonce;
}

std::string Cipher::encrypt(std::string_view message) {
  std::string nonce = next_nonce();
  std::string boxed(message.size() + crypto_secretbox_MACBYTES, '\0');
  crypto_secretbox_easy(octets(boxed), octets(message), message.size(), octets(nonce), octets(key_));
  return boxed;
}

std::optional<std::string> Cipher::decrypt(std::string_view message) {
  if (message.size() < crypto_secretbox_MACBYTES) return std::nullopt;
  std::string nonce = next_nonce();
  std::string plain(message.size() - crypto_secretbox_MACBYTES, '\0');
  const int result =
      crypto_secretbox_open_easy(octets(plain), octets(message), message.size(), octets(nonce), octets(key_));
  return result == 0 ? std::optional(std::move(plain)) : std::nullopt;
}

}  // namespace lockstep::net
