#include "transport/transport.h"

#include "transport/packet_transport.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep {
namespace {

constexpr std::string_view transport_names[] = {"peer", "shm", "mpi", "ucx", "tcp"};

}  // namespace

#ifndef LOCKSTEP_UCX
std::string why_no_ucx(net::Platform& /*platform*/) {
  return "this build was made without UCX's headers (libucx-dev)";
}
std::string why_ucx_lacks_cuda(net::Platform& platform, bool /*needs_dma_buf*/) {
  return why_no_ucx(platform);
}
std::unique_ptr<Transport> make_ucx_transport(net::Platform& platform) {
  fail(ErrorCode::unavailable, "{}", why_no_ucx(platform));
}
#endif

std::string_view name(TransportKind kind) { return transport_names[static_cast<int>(kind)]; }

TransportKind parse_transport(std::string_view text) {
  for (std::size_t kind = 0; kind < std::size(transport_names); ++kind) {
    if (same_name(text, transport_names[kind])) return static_cast<TransportKind>(kind);
  }
  refuse("{} is not a transport; choose peer, shm, mpi, ucx or tcp", quote(text));
}

std::string why_unavailable(TransportKind kind, net::Platform& platform, MpiHandle* mpi) {
  if (kind == TransportKind::peer) return "peer memory carries no messages";
  if (kind == TransportKind::shm) return platform.why_no_shared_files();
  if (kind == TransportKind::ucx) return why_no_ucx(platform);
  return kind == TransportKind::mpi ? why_no_mpi(mpi) : "";
}

std::string why_no_gpu_memory(TransportKind kind, net::Platform& platform, MpiHandle* mpi,
                              bool needs_dma_buf) {
  if (std::string why = why_unavailable(kind, platform, mpi); !why.empty()) return why;
  if (kind == TransportKind::ucx) return why_ucx_lacks_cuda(platform, needs_dma_buf);
  if (kind != TransportKind::mpi) return fmt::format("{} moves only host memory", name(kind));
  return needs_dma_buf ? "MPI needs the nvidia_peermem module for it" : why_mpi_lacks_cuda(*mpi);
}

std::unique_ptr<Transport> make_transport(TransportKind kind, net::Platform& platform,
                                          const std::shared_ptr<MpiHandle>& mpi) {
  if (const std::string why = why_unavailable(kind, platform, mpi.get()); !why.empty())
    fail(ErrorCode::unavailable, "the {} transport is unavailable: {}", name(kind), why);
  if (kind == TransportKind::shm) return make_shm_transport(platform);
  if (kind == TransportKind::mpi) return make_mpi_transport(platform, mpi);
  if (kind == TransportKind::ucx) return make_ucx_transport(platform);
  return make_tcp_transport(platform);
}

}  // namespace lockstep
