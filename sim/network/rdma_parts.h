// What the simulated fabric's messages and its remote writes share. It needs UCX's headers.
#pragma once

#include <ucp/api/ucp.h>

#include <deque>
#include <list>

#include "network/cluster.h"

namespace lockstep::network {

struct Request {
  ucs_status_t status = UCS_INPROGRESS;
  bool is_seen = false;  // Its worker has been told.
};

struct Endpoint;

struct Message {
  ucp_tag_t tag;
  std::string bytes;
  std::weak_ptr<Endpoint> from;
  std::shared_ptr<Request> send;  // Null if it was eager.
  Duration arrival;
  std::function<ucs_status_t()> act;  // For a put or a flush: what the target's NIC does by itself.
};

struct Endpoint : std::enable_shared_from_this<Endpoint> {
  void* refuse_to_send();  // The result of an operation that fails at its start, or null.
  void post(Message message);
  void transmit(int retries);
  void break_off(ucs_status_t why);

  RdmaWorker* worker;  // Null once it is closed.
  Process* process;
  std::uint64_t target;
  int target_machine;
  ucp_err_handler_t handler;
  std::deque<Message> outgoing;
  std::vector<std::weak_ptr<Request>> awaiting;  // Sends that have yet to be read.
  ucs_status_t failure = UCS_OK;
  bool is_reported = false;
};

struct RdmaWorker {
  struct Receive {
    ucp_tag_t tag;
    std::span<char> room;
    std::shared_ptr<Request> request;
  };

  Request* track(std::shared_ptr<Request> request) { return requests.emplace_back(std::move(request)).get(); }
  void accept(Message message);
  void deliver(Message message, const Receive& receive);

  Process& process;
  std::uint64_t address;
  std::list<std::shared_ptr<Endpoint>> endpoints;
  std::list<Message> arrived, probed;
  std::list<Receive> posted;
  std::list<std::shared_ptr<Request>> requests;
};

inline Process& caller() {
  Process& process = Thread::current()->process;
  process.step();
  return process;
}

using UcxFunctions = std::map<std::string_view, void*>;

template <class Function>
UcxFunctions::value_type ucx_entry(std::string_view name, std::type_identity_t<Function> function) {
  return {name, reinterpret_cast<void*>(function)};
}
#define LOCKSTEP_UCP(short_name) ucx_entry<decltype(&ucp_##short_name)>("ucp_" #short_name, short_name)

const UcxFunctions& functions_for_puts();

}  // namespace lockstep::network
