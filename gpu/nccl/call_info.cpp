#include "nccl/call_info.h"

#include "vocabulary/fail.h"

namespace lockstep::nccl {

Type type_of(DataType type) {
  constexpr Type types[] = {Type::i8,  Type::u8,  Type::i32, Type::u32,  Type::i64,    Type::u64,
                            Type::f16, Type::f32, Type::f64, Type::bf16, Type::f8e4m3, Type::f8e5m2};
  const int index = static_cast<int>(type);
  if (index < 0 || type >= DataType::count)
    refuse("datatype is {}; it must be from 0 to {}", index, std::size(types) - 1);
  return types[index];
}

std::size_t CallInfo::block_bytes() const { return count * size_of(type_of(type)); }

Call CallInfo::call() const {
  constexpr Op ops[] = {Op::sum, Op::prod, Op::max, Op::min, Op::avg};
  return {.collective = collective,
          .type = type_of(type),
          .op = premultiplier ? Op::premul_sum : ops[static_cast<int>(reducer)],
          .count = count,
          .root = is_message() ? 0 : root,
          .wraps_average = true};
}

Call CallInfo::call_in_bytes() const {
  Call result = call();
  if (reduces(collective)) return result;
  result.type = Type::u8;
  result.count = block_bytes();
  return result;
}

bool CallInfo::has_symmetric_kernel() const {
  if (collective == Collective::all_gather) return true;
  return (collective == Collective::all_reduce || collective == Collective::reduce_scatter) &&
         reducer == Reducer::sum && is_float(type_of(type)) && type != DataType::f64;
}

void CallInfo::validate(int ranks) const {
  lockstep::validate(call(), ranks);
  if (is_message() && (root < 0 || root >= ranks))
    refuse("peer is {}; it must be from 0 to {}", root, ranks - 1);
  if (premultiplier && premultiplier->type != type)
    refuse("op was made for {}, and datatype is {}", name(type_of(premultiplier->type)), name(type_of(type)));
}

std::string CallInfo::describe() const {
  std::string text = fmt::format("{} of {} {}", function, count, name(type_of(type)));
  if (reduces(collective)) text += fmt::format(", {}", name(call().op));
  if (has_root(collective)) text += fmt::format(", root {}", root);
  if (is_message()) text += fmt::format(" {} rank {}", receives ? "from" : "to", root);
  return text;
}

}  // namespace lockstep::nccl
