// Teams in a kernel: who is in them, and their barriers. On each rank, one group of threads at a time may be
// inside a team's barriers and collectives; give groups that work at once a team each.
#pragma once

#include "lockstep/symmetric/atomics.h"

namespace lockstep::symmetric {
namespace detail {

LOCKSTEP_INLINE int rank_at(const Self& self, const TeamHandle& team, int member) {
  const int position = team.start + member * team.stride;
  return team.among_mapped ? self.context().mapped_ranks[position] : position;
}

}  // namespace detail

// The rank of a team's member, or -1.
LOCKSTEP_INLINE int rank_of(const Self& self, const TeamHandle& team, int member) {
  return member >= 0 && member < team.size ? detail::rank_at(self, team, member) : -1;
}

// Which member of the team a rank is, or -1.
LOCKSTEP_INLINE int member_of(const Self& self, const TeamHandle& team, int rank) {
  int position = rank;
  if (team.among_mapped) {
    const Context& context = self.context();
    position = 0;
    while (position < context.mapped_count && context.mapped_ranks[position] != rank) ++position;
  }
  return member_at(team, position);
}

LOCKSTEP_INLINE int translate(const Self& self, const TeamHandle& from, int member, const TeamHandle& to) {
  const int rank = rank_of(self, from, member);
  return rank < 0 ? -1 : member_of(self, to, rank);
}

namespace detail {

LOCKSTEP_INLINE TeamArea& area_of(const Self& self, const TeamHandle& team) {
  return reinterpret_cast<TeamArea*>(self.heap())[team.slot];
}

// This rank's number in the team, or -1 after a fault.
LOCKSTEP_DEVICE_CALL int own_member(Self self, TeamHandle team) {
  const int member = member_of(self, team, self.rank());
  if (member >= 0 && area_of(self, team).serial == team.serial) return member;
  self.fail(member < 0 ? Fault::not_in_team : Fault::destroyed_team);
  return -1;
}

// A flag of a later epoch hides its digest. But the first member to finish has seen none such, and has heard
// of all the others, so no difference goes unnoticed.
LOCKSTEP_INLINE bool await_flag(const Self& self, const std::uint64_t* flag, std::uint64_t wanted,
                                int writer) {
  for (Spin spin(self, writer);;) {
    const std::uint64_t seen = kernels::load_acquire(flag, Scope::system);
    const auto lead = static_cast<std::int32_t>((seen >> 32) - (wanted >> 32));
    if (lead >= 0) return lead > 0 || seen == wanted || self.fail(Fault::mismatch, writer);
    if (!spin.again()) return false;
  }
}

// A dissemination barrier of radix 8: in round r a member signals those k * 8^r after it, and waits for those
// as far before it. Up to eight members need one round. All must give the same digest.
template <class By>
LOCKSTEP_INLINE bool meet(const Self& self, const TeamHandle& team, int member, SyncFlags& own,
                          std::uint32_t digest) {
  constexpr int radix = SyncFlags::radix;
  By::sync();
  if (team.size == 1) return true;
  const std::uint32_t epoch = own.epoch + 1;
  const std::uint64_t word = std::uint64_t{epoch} << 32 | digest;
  for (int round = 0, reach = 1; reach < team.size; ++round, reach *= radix) {
    const int partners = static_cast<int>(least(radix - 1, (team.size - 1) / reach));
    LOCKSTEP_ROLLED
    for (int k = By::index(); k < partners; k += By::size()) {
      const int peer = rank_at(self, team, (member + (k + 1) * reach) % team.size);
      set_word<true>(self, self.place(self.offset_of(&own.flags[round][k]), peer), word, true);
    }
    bool failed = false;
    LOCKSTEP_ROLLED
    for (int k = By::index(); k < partners && !failed; k += By::size()) {
      const int peer = rank_at(self, team, (member - (k + 1) * reach + team.size) % team.size);
      failed = !await_flag(self, &own.flags[round][k], word, peer);
    }
    if (By::any(failed)) return false;
  }
  if (By::index() == 0) own.epoch = epoch;
  return true;
}

template <class By>
LOCKSTEP_INLINE bool drain_together(const Self& self) {
  if (self.maps_all()) return true;
  By::sync();
  return !By::any(By::index() == 0 && !drain(self));
}

}  // namespace detail

// Waits for all members. What the calling threads stored before is then visible to all, but puts and atomics
// may still be on their way. False, for the whole group, if the communicator was aborted or the time ran out.
template <class By = Thread>
LOCKSTEP_INLINE bool sync(const Self& self, const TeamHandle& team) {
  const int member = detail::own_member(self, team);
  return member >= 0 && detail::meet<By>(self, team, member, detail::area_of(self, team).barrier, 0);
}

// Completes the calling threads' puts, gets and atomics first.
template <class By = Thread>
LOCKSTEP_INLINE bool barrier(const Self& self, const TeamHandle& team) {
  return detail::drain_together<By>(self) && sync<By>(self, team);
}

}  // namespace lockstep::symmetric
