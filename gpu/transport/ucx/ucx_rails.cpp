#include "transport/ucx/ucx_rails.h"

#include <algorithm>

#include "net/message.h"

namespace lockstep {
namespace {

constexpr std::chrono::seconds reminder_period(1);

ucs_memory_type_t memory_type_of(const Region& region) {
  return region.gpu != nullptr && !region.passes_for_host ? UCS_MEMORY_TYPE_CUDA : UCS_MEMORY_TYPE_HOST;
}

}  // namespace

struct UcxRails::GrantTerms {
  std::string rail;  // Its worker's address.
  std::string remote_key;
  std::uint64_t address = 0;
  std::uint64_t bytes = 0;
  LOCKSTEP_FIELDS(rail, remote_key, address, bytes)
};

struct UcxRails::Mapping {
  UcxWorker& rail;
  std::shared_ptr<ucp_mem> memory;
  std::string terms;
};

struct UcxRails::Grant {
  Peer peer;
  MemoryKey key;
  bool is_answered = false;
  std::optional<GrantTerms> terms;  // None if it was refused, or the peer is disconnected.
  std::map<ucp_ep_h, std::shared_ptr<ucp_rkey>> remote_keys;
};

void UcxRails::tell(Peer peer, Word word, MemoryKey key, net::Bytes payload) const {
  hooks_.tell(peer, {key, static_cast<std::uint32_t>(word)}, payload);
}

void UcxRails::enroll(EnrolledRegion& region) {
  UcxWorker& rail =
      rails_.try_emplace(region.nic, api_, api_.context_for_puts(platform_, region.nic), hooks_.report)
          .first->second;
  const ucp_mem_map_params_t parameters{.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                      UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                      UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
                                        .address = region.bytes.data(),
                                        .length = region.bytes.size(),
                                        .memory_type = memory_type_of(region)};
  ucp_mem_h handle = nullptr;
  api_.check(api_.ucp_mem_map(rail.context, &parameters, &handle), "register memory");
  const std::shared_ptr<ucp_mem> memory(handle, std::bind_front(api_.ucp_mem_unmap, rail.context));
  void* key = nullptr;
  std::size_t key_bytes = 0;
  api_.check(api_.ucp_rkey_pack(rail.context, handle, &key, &key_bytes), "make a remote key");
  const std::unique_ptr<void, void (*)(void*)> owner(key, api_.ucp_rkey_buffer_release);
  const GrantTerms terms{rail.address(),
                         {static_cast<const char*>(key), key_bytes},
                         reinterpret_cast<std::uintptr_t>(region.bytes.data()),
                         region.bytes.size()};
  region.handle = std::make_shared<Mapping>(Mapping{rail, memory, net::encode(terms)});
}

void UcxRails::withdraw(MemoryKey key) {
  for (const auto& [peer, partner] : partners_) {
    if (!partner.granted.contains(key)) continue;
    tell(peer, Word::revocation, key);
    revoked_.emplace(peer, key);
    next_reminder_ = platform_.now() + reminder_period;
  }
}

// Only a send shows that a peer has died, and so will never give its grant back.
void UcxRails::remind_holders() {
  std::erase_if(revoked_, [&](const auto& it) {
    return !partners_.contains(it.first) || !partners_.at(it.first).granted.contains(it.second);
  });
  if (revoked_.empty() || platform_.now() < next_reminder_) return;
  next_reminder_ = platform_.now() + reminder_period;
  for (const auto& [peer, key] : revoked_) tell(peer, Word::revocation, key);
}

// Host memory with no NIC of its own is enrolled only if some peer's has one.
void UcxRails::answer(Peer peer, MemoryKey key) {
  const std::shared_ptr<EnrolledRegion> region = hooks_.find(key);
  if (!region) return tell(peer, Word::refusal, key);
  if (!region->handle) enroll(*region);
  partners_[peer].granted.emplace(key, region);
  tell(peer, Word::grant, key, net::bytes_of(static_cast<Mapping*>(region->handle.get())->terms));
}

void UcxRails::hear(Peer peer, const MessageHeader& word, net::Bytes payload) {
  const MemoryKey key = word.tag;
  const auto kind = static_cast<Word>(word.kind);
  Partner& partner = partners_[peer];
  if (kind == Word::ask) return answer(peer, key);
  if (kind == Word::revocation) {
    retire(partner, key);
    release_unused_grants();  // Ahead of the answer to the flush with which the peer closes.
  } else if (kind == Word::release) {
    if (const auto one = partner.granted.find(key); one != partner.granted.end()) partner.granted.erase(one);
  } else if (!partner.unanswered.empty()) {
    Grant& grant = *partner.unanswered.front();
    grant.is_answered = true;
    if (kind == Word::grant) grant.terms = net::decode<GrantTerms>(net::text_of(payload));
    partner.unanswered.pop_front();
  }
}

void UcxRails::retire(Partner& partner, MemoryKey key) {
  if (auto held = partner.grants.extract(key)) retired_.push_back(std::move(held.mapped()));
}

void UcxRails::give_back_grants(Peer peer) {
  Partner& partner = partners_[peer];
  while (!partner.grants.empty()) retire(partner, partner.grants.begin()->first);
  release_unused_grants();
}

void UcxRails::release_unused_grants() {
  retired_.remove_if([&](const std::shared_ptr<Grant>& grant) {
    if (grant.use_count() > 1) return false;
    if (grant->terms) tell(grant->peer, Word::release, grant->key);
    return true;
  });
}

void UcxRails::forget(Peer peer) {
  const auto partner = partners_.extract(peer);
  if (!partner) return;
  for (const std::shared_ptr<Grant>& grant : partner.mapped().unanswered) grant->is_answered = true;
}

void UcxRails::write(Peer peer, const Packet& put) {
  const MemoryKey key = put.header.message.tag;
  Partner& partner = partners_[peer];
  std::shared_ptr<Grant>& grant = partner.grants[key];
  if (!grant) {
    grant = partner.unanswered.emplace_back(std::make_shared<Grant>(Grant{peer, key}));
    tell(peer, Word::ask, key);
  }
  begin(writes_.emplace_back(Write{grant, put.region, put.header.message.words[0], put.body}));
}

// A put's own completion frees only its source. The flush says that the target's NIC has the bytes. One that
// is out of bounds is left out, and the target refuses its packet.
void UcxRails::begin(Write& write) {
  Grant& grant = *write.grant;
  if (!grant.is_answered) return;
  write.has_begun = true;
  const net::Bytes bytes = write.body->bytes;
  if (!grant.terms || write.offset > grant.terms->bytes || bytes.size() > grant.terms->bytes - write.offset)
    return;
  const GrantTerms& terms = *grant.terms;
  const Mapping& source = *static_cast<Mapping*>(write.source->handle.get());
  ucp_ep_h endpoint = source.rail.endpoint(grant.peer, terms.rail);
  if (endpoint == nullptr) return;
  std::shared_ptr<ucp_rkey>& key = grant.remote_keys[endpoint];
  if (!key) {
    ucp_rkey_h unpacked = nullptr;
    const ucs_status_t status = api_.ucp_ep_rkey_unpack(endpoint, terms.remote_key.data(), &unpacked);
    if (status != UCS_OK) return hooks_.report(grant.peer, status, "read a remote key");
    key = {unpacked, api_.ucp_rkey_destroy};
  }
  const ucp_request_param_t plain{},
      from_region{.op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE | UCP_OP_ATTR_FIELD_MEMH,
                  .memory_type = memory_type_of(*write.source),
                  .memh = source.memory.get()};
  write.put = UcxRequest(api_.ucp_put_nbx(endpoint, bytes.data(), bytes.size(), terms.address + write.offset,
                                          key.get(), &from_region));
  write.flush = UcxRequest(api_.ucp_ep_flush_nbx(endpoint, &plain));
}

bool UcxRails::has_ended(Write& write) {
  if (!write.has_begun) begin(write);
  if (!write.has_begun || write.put.status(api_) == UCS_INPROGRESS ||
      write.flush.status(api_) == UCS_INPROGRESS)
    return false;
  for (UcxRequest* request : {&write.put, &write.flush})
    hooks_.report(write.grant->peer, request->status(api_), "write to a peer");
  return true;
}

bool UcxRails::progress() {
  bool happened = false;
  for (const auto& [nic, rail] : rails_) happened = rail.progress() || happened;
  happened = writes_.remove_if([&](Write& write) { return has_ended(write); }) > 0 || happened;
  release_unused_grants();
  remind_holders();
  return happened;
}

// Remote keys go before their endpoints.
void UcxRails::close() {
  writes_.remove_if([](const Write& write) { return !write.has_begun; });
  retired_.clear();
  for (auto& [peer, partner] : partners_) {
    partner.grants.clear();
    partner.unanswered.clear();
  }
  for (auto& [nic, rail] : rails_) rail.close();
}

bool UcxRails::is_closed() {
  return writes_.empty() && std::ranges::all_of(rails_, [](auto& entry) { return entry.second.is_closed(); });
}

}  // namespace lockstep
