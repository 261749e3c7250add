// A ticket is the socket's name, which any process can see, and then a word that only the sender knows.
#include "net/descriptor_inbox.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <cerrno>
#include <cstring>

#include "net/this_process.h"
#include "vocabulary/fail.h"

namespace lockstep::net {
namespace {

constexpr std::size_t ticket_half = 32;

Descriptor datagram_socket() {
  return Descriptor::require("open a socket",
                             [] { return socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
}

sockaddr_un abstract_address(const std::string& ticket) {
  sockaddr_un address{.sun_family = AF_UNIX};
  ticket.copy(address.sun_path + 1, ticket_half);
  return address;
}

// One word and one descriptor.
struct Parcel {
  char word[ticket_half] = {};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
  iovec data{word, sizeof word};
  msghdr message{
      .msg_iov = &data, .msg_iovlen = 1, .msg_control = control, .msg_controllen = CMSG_LEN(sizeof(int))};
};

}  // namespace

DescriptorInbox::DescriptorInbox()
    : ticket_(this_platform().random_token() + this_platform().random_token()), socket_(datagram_socket()) {
  const sockaddr_un address = abstract_address(ticket_);
  if (bind(socket_.number(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0)
    fail(ErrorCode::unavailable, "cannot name a socket: {}", error_text(errno));
}

void DescriptorInbox::send(const std::string& ticket, int descriptor) {
  sockaddr_un address = abstract_address(ticket);
  Parcel parcel;
  ticket.copy(parcel.word, ticket_half, ticket_half);
  parcel.message.msg_name = &address;
  parcel.message.msg_namelen = sizeof address;
  cmsghdr* const rights = CMSG_FIRSTHDR(&parcel.message);
  *rights = {.cmsg_len = CMSG_LEN(sizeof descriptor), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  std::memcpy(CMSG_DATA(rights), &descriptor, sizeof descriptor);
  if (sendmsg(datagram_socket().number(), &parcel.message, 0) < 0)
    fail(ErrorCode::unavailable, "cannot pass a descriptor to another process: {}", error_text(errno));
}

Descriptor DescriptorInbox::take() const {
  for (;;) {
    Parcel parcel;
    if (recvmsg(socket_.number(), &parcel.message, MSG_CMSG_CLOEXEC) < 0)
      fail(ErrorCode::unavailable, "cannot take a descriptor from another process: {}", error_text(errno));
    Descriptor taken = Descriptor::attempt([&] {
      int number = -1;
      if (const cmsghdr* rights = CMSG_FIRSTHDR(&parcel.message))
        std::memcpy(&number, CMSG_DATA(rights), sizeof number);
      return number;
    });
    if (taken && ticket_.ends_with(std::string_view(parcel.word, ticket_half))) return taken;
  }
}

}  // namespace lockstep::net
