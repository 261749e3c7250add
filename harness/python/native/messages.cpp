// Tagged messages.
#include "lockstep/mailbox.h"
#include "native/rank.h"

namespace lockstep::python {
namespace {

struct OwnMailbox {
  std::shared_ptr<Mailbox> shared;
};

struct PendingMessage {
  PendingMessage(Transfer started, nb::object array)
      : buffer(std::move(array)), transfer(share_without_gil(std::move(started))) {}

  nb::object buffer;  // First, so that it outlives the transfer.
  std::shared_ptr<Transfer> transfer;
};

Envelope wait_until_ended(const PendingMessage& pending, std::optional<double> timeout) {
  const std::shared_ptr<Transfer> transfer = pending.transfer;
  const std::optional<std::chrono::milliseconds> limit = limit_of(timeout);
  run_interruptibly(
      [&] {
        if (!limit) {
          transfer->wait();
        } else if (!transfer->wait_for(*limit)) {
          fail(ErrorCode::timeout, "the transfer has not ended within {} ms; it goes on", limit->count());
        }
      },
      [transfer] { transfer->cancel(); });
  return transfer->status();
}

}  // namespace

void bind_messages(nb::module_& module) {
  nb::class_<Envelope>(module, "Envelope")
      .def_ro("source", &Envelope::source)
      .def_ro("destination", &Envelope::destination)
      .def_ro("tag", &Envelope::tag)
      .def_ro("bytes", &Envelope::bytes,
              "Of the message, which may be shorter than the array that received it.");
  nb::class_<PendingMessage>(module, "Transfer", "A send or a receive under way. Dropping it cancels it.")
      .def(
          "test", [](const PendingMessage& it) { return it.transfer->test(); }, WithoutGil(),
          "Whether it has ended.")
      .def("wait", wait_until_ended, "timeout"_a = nb::none(),
           "After a `timeout`, in seconds, it may be asked again.")
      .def(
          "cancel", [](const PendingMessage& it) { return it.transfer->cancel(); }, WithoutGil(),
          "Ends it, and its partner, with AbortedError. False if it had already ended.");

  nb::class_<OwnMailbox>(module, "Mailbox")
      .def("__init__",
           [](OwnMailbox* self, const Rank& rank) {
             std::shared_ptr<Mailbox> made;
             rank.run([&](Communicator& own) { made = share_without_gil(Mailbox(own)); });
             new (self) OwnMailbox{std::move(made)};
           })
      .def("post", [](const OwnMailbox& it, bool sends, nb::object owner, Address data, std::size_t bytes,
                      int peer, Tag tag, Address stream) {
        Transfer transfer = [&] {
          const ReleasedGil released;
          return sends ? it.shared->send(pointer(data), bytes, peer, tag, stream_at(stream))
                       : it.shared->receive(pointer(data), bytes, peer, tag, stream_at(stream));
        }();
        return PendingMessage(std::move(transfer), std::move(owner));
      });
}

}  // namespace lockstep::python
