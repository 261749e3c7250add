// Two-shot all-reduce. Each rank reads its share of every input and writes the result into every output, so
// each byte is read once and written once, and nothing passes through scratch.
#include "kernels/group_member.h"
#include "kernels/move.h"
#include "lockstep/kernels/semaphore.h"

namespace lockstep::kernels {

template <class Element>
LOCKSTEP_DEVICE void two_shot(const Arguments& arguments) {
  if (!meet_other_gpus(arguments)) return;

  // Shares are whole 128-byte lines, so that no two GPUs write one line of an aligned buffer.
  constexpr std::uint64_t line_bytes = 128;
  const int ranks = arguments.ranks;
  const std::uint64_t total = input_of(arguments, 0).count * Element::bytes;
  const std::uint64_t share = (total + ranks * line_bytes - 1) / (ranks * line_bytes) * line_bytes;
  const std::uint64_t begin = share * block_rank(arguments);
  const std::uint64_t bytes = overlap(begin, share, total);

  if (bytes > 0) {
    auto* endpoints = static_cast<Endpoint*>(shared_memory());
    for (int rank = thread_index(); rank < ranks; rank += thread_count()) {
      const Extent& input = input_of(arguments, rank);
      const std::uint64_t scalar = arguments.reduction.scales ? load_scalar(input, Element::bytes) : 0;
      endpoints[rank] = {input.address + begin, scalar, 0, false, true};
      endpoints[ranks + rank] = {output_of(arguments, rank).address + begin, 0, 0, false, false};
    }
    barrier();
    const Share packs{std::uint64_t{block_slice(arguments)} * thread_count() + thread_index(),
                      arguments.slices * thread_count()};
    const Reduction& reduction = arguments.reduction;
    reduce_packs<Element, false>({endpoints, ranks, ranks, bytes, true}, packs, reduction,
                                 reduction.combine == Combine::add && !reduction.scales);
  }

  meet_other_gpus(arguments);  // No rank may go on while another still uses its buffers.
}

LOCKSTEP_COLLECTIVE_KERNELS(two_shot)

}  // namespace lockstep::kernels
