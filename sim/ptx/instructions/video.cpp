// The video instructions. Each becomes a few steps on 64-bit temporaries: it reads a field of each source,
// operates, may clamp, and then combines the result with a third source or puts it in a field of that.
// The SIMD forms take those steps for each of their two or four fields.
#include "instructions/lanewise.h"

namespace lockstep::ptx {
namespace {

// A byte, a half or all of a 32-bit register.
struct Field {
  s64 least() const { return is_signed ? -(s64{1} << (bits - 1)) : 0; }
  s64 most() const { return least() + (s64{1} << bits) - 1; }
  s64 read(u32 word) const {
    const s64 raw = word >> shift & (most() - least());
    return raw > most() ? raw + 2 * least() : raw;
  }

  u8 shift = 0, bits = 32;
  bool is_signed = false;
};

enum class Operation : u32 { add, min, max, sub, absdiff, avrg, shl, shr, eq, ne, lt, le, gt, ge };

// A left shift keeps as many bits as any other result can have, which are 34.
s64 shift_left(s64 a, s64 amount) { return static_cast<s64>(static_cast<u64>(a) << amount << 30) >> 30; }

s64 operate(s64 a, s64 b, Operation operation) {
  using enum Operation;
  switch (operation) {
    case add:
      return a + b;
    case min:
      return std::min(a, b);
    case max:
      return std::max(a, b);
    case sub:
      return a - b;
    case absdiff:
      return std::abs(a - b);
    case avrg:
      return (a + b + (a + b >= 0 ? 1 : 0)) >> 1;  // A half goes away from zero.
    case shl:
      return shift_left(a, std::clamp<s64>(b, 0, 32));
    case shr:
      return a >> std::clamp<s64>(b, 0, 32);
    default:
      return std::array{a == b, a != b, a<b, a <= b, a> b,
                        a >= b}[static_cast<u32>(operation) - static_cast<u32>(eq)]
                 ? 1
                 : 0;
  }
}

// The steps. Each gives a new temporary.
template <class... Sources, class Lambda>
Operand emit_step(Statement& statement, Lambda lambda, u32 mode, auto... sources) {
  const Operand result = statement.temporary();
  statement.emit(handler_for<Sources...>(lambda), {result, sources...}, mode);
  return result.read();
}

Operand read_field(Statement& statement, Operand word, Field field) {
  return emit_step<u32>(
      statement, [](u32 a, u32 mode) { return from_mode<Field>(mode).read(a); }, to_mode(field), word);
}

Operand apply(Statement& statement, Operation operation, Operand left, Operand right) {
  return emit_step<s64, s64>(
      statement, [](s64 a, s64 b, u32 mode) { return operate(a, b, static_cast<Operation>(mode)); },
      static_cast<u32>(operation), left, right);
}

Operand clamp_to(Statement& statement, Field field, Operand value) {
  value = apply(statement, Operation::max, value, statement.constant(field.least()));
  return apply(statement, Operation::min, value, statement.constant(field.most()));
}

Operand write_field(Statement& statement, Operand word, Field field, Operand value) {
  const auto merge = [](u32 old, u32 fresh, u32 mode) {
    const auto where = from_mode<Field>(mode);
    return old ^ ((old ^ fresh << where.shift) & (where.most() - where.least()) << where.shift);
  };
  return emit_step<u32, u32>(statement, merge, to_mode(field), word, value);
}

// What follows a register's name in "r.b1" or "r.h10".
struct Selector {
  u8 bits = 32;
  std::string_view digits;  // The last is for the lowest field.
};

Selector take_selector(Argument& argument) {
  const std::size_t dot = argument.name.rfind('.');
  const std::string_view suffix = dot == std::string_view::npos ? "" : argument.name.substr(dot + 1);
  if (suffix.size() < 2 || (suffix[0] != 'b' && suffix[0] != 'h')) return {};
  argument.name.remove_suffix(suffix.size() + 1);
  return {suffix[0] == 'b' ? u8{8} : u8{16}, suffix.substr(1)};
}

Field take_field(Statement& statement, Argument& argument, bool is_signed) {
  const Selector selector = take_selector(argument);
  if (selector.digits.empty()) return {.is_signed = is_signed};
  const auto place = static_cast<u8>(selector.digits[0] - '0');
  statement.require(selector.digits.size() == 1 && place < 32 / selector.bits);
  return {static_cast<u8>(place * selector.bits), selector.bits, is_signed};
}

Operand read_selected(Statement& statement, Argument& argument, bool is_signed) {
  const Field field = take_field(statement, argument, is_signed);
  return read_field(statement, statement.value(argument), field);
}

// The fields that a SIMD form's selector names, lowest first. Those from `limit` on don't exist.
std::vector<u32> take_places(Statement& statement, Argument& argument, std::string_view usual, u32 limit) {
  const Selector selector = take_selector(argument);
  const std::string_view digits = selector.digits.empty() ? usual : selector.digits;
  statement.require(selector.digits.empty() || selector.bits * usual.size() == 32);
  std::vector<u32> places;
  for (auto digit = digits.rbegin(); digit != digits.rend(); ++digit) {
    places.push_back(*digit - '0');
    statement.require(places.back() < limit);
  }
  return places;
}

bool take_sign(Statement& statement) {
  const int given = statement.take_one_of({"u32", "s32"});
  statement.require(given >= 0);
  return given == 1;
}

struct VideoForm {
  Operation operation;
  bool result_is_signed, first_is_signed, second_is_signed, saturates;
};

// `name` is the opcode without its "v" and its count of fields.
VideoForm take_video_form(Statement& statement, std::string_view name) {
  if (name == "set") {
    const int relation = statement.take_one_of({"eq", "ne", "lt", "le", "gt", "ge"});
    statement.require(relation >= 0);
    return {static_cast<Operation>(static_cast<int>(Operation::eq) + relation), false, take_sign(statement),
            take_sign(statement), false};
  }
  constexpr std::string_view names[] = {"add", "min", "max", "sub", "absdiff", "avrg", "shl", "shr"};
  return {static_cast<Operation>(std::find(std::begin(names), std::end(names), name) - names),
          take_sign(statement), take_sign(statement), take_sign(statement), statement.take("sat")};
}

void decode_scalar(Statement& statement) {
  std::vector<Argument>& arguments = statement.arguments;
  const VideoForm form = take_video_form(statement, statement.opcode.substr(1));
  const int second_operation = statement.take_one_of({"add", "min", "max"});
  statement.require(arguments.size() >= 3);
  const Field target = take_field(statement, arguments[0], form.result_is_signed);
  statement.require_arguments(second_operation >= 0 || target.bits < 32 ? 4 : 3);
  const Operand a = read_selected(statement, arguments[1], form.first_is_signed);
  Operand b = read_selected(statement, arguments[2], form.second_is_signed);
  if (statement.take_one_of({"wrap", "clamp"}) == 0) b = read_field(statement, b, {.bits = 5});
  Operand value = apply(statement, form.operation, a, b);
  if (form.saturates) value = clamp_to(statement, target, value);
  if (second_operation >= 0) {
    value = apply(statement, static_cast<Operation>(second_operation), value,
                  read_selected(statement, arguments[3], form.result_is_signed));
  } else if (target.bits < 32) {
    value = write_field(statement, statement.value(arguments[3]), target, value);
  }
  copy_value(statement, statement.target(arguments[0]), value);
}

// The selectors number the fields of both sources together, so either may take those of the other.
void decode_simd(Statement& statement) {
  std::vector<Argument>& arguments = statement.arguments;
  const u32 count = statement.opcode.back() - '0';
  const VideoForm form = take_video_form(statement, statement.opcode.substr(1, statement.opcode.size() - 2));
  const bool accumulates = statement.take("add");
  statement.require_arguments(4);
  const std::string_view of_first = count == 2 ? "10" : "3210", of_second = count == 2 ? "32" : "7654";
  const std::vector<u32> written = take_places(statement, arguments[0], of_first, count),
                         lefts = take_places(statement, arguments[1], of_first, 2 * count),
                         rights = take_places(statement, arguments[2], of_second, 2 * count);
  statement.require(lefts.size() == count && rights.size() == count);
  const auto field_at = [&](u32 place, bool is_signed) {
    return Field{static_cast<u8>(place % count * 32 / count), static_cast<u8>(32 / count), is_signed};
  };
  const auto source = [&](u32 place, bool is_signed) {
    return read_field(statement, statement.value(arguments[1 + place / count]), field_at(place, is_signed));
  };
  Operand word = statement.value(arguments[3]);
  for (u32 place = 0; place < count; ++place) {
    if (std::ranges::count(written, place) == 0) continue;
    const Field target = field_at(place, form.result_is_signed);
    const Operand a = source(lefts[place], form.first_is_signed),
                  b = source(rights[place], form.second_is_signed);
    Operand value = apply(statement, form.operation, a, b);
    if (form.saturates) value = clamp_to(statement, target, value);
    word = accumulates ? apply(statement, Operation::add, read_field(statement, word, {}), value)
                       : write_field(statement, word, target, value);
  }
  copy_value(statement, statement.target(arguments[0]), word);
}

struct MultiplyAddForm {
  u8 shift;
  bool negates_product : 1, negates_addend : 1, adds_one : 1, is_signed : 1, saturates : 1;
};

s64 multiply_add(__int128 a, s64 b, u32 c, MultiplyAddForm form) {
  const Field result{.is_signed = form.is_signed};
  const s64 addend = form.negates_addend ? -result.read(c) : result.read(c);
  const __int128 sum = ((form.negates_product ? -a : a) * b + addend + (form.adds_one ? 1 : 0)) >> form.shift;
  return static_cast<s64>(form.saturates ? std::clamp<__int128>(sum, result.least(), result.most()) : sum);
}

// Whether vmad's result is signed follows from its sources, whatever type it is given.
void decode_multiply_add(Statement& statement) {
  std::vector<Argument>& arguments = statement.arguments;
  statement.require_arguments(4);
  take_sign(statement);
  const bool first_is_signed = take_sign(statement), second_is_signed = take_sign(statement);
  const auto take_minus = [&](int argument) { return std::exchange(arguments[argument].has_minus, false); };
  const bool negates_product = take_minus(1) != take_minus(2), negates_addend = take_minus(3);
  const MultiplyAddForm form{
      .shift = statement.take("shr7")    ? u8{7}
               : statement.take("shr15") ? u8{15}
                                         : u8{0},
      .negates_product = negates_product,
      .negates_addend = negates_addend,
      .adds_one = statement.take("po"),
      .is_signed = first_is_signed || second_is_signed || negates_product || negates_addend,
      .saturates = statement.take("sat")};
  statement.emit(handler_for<s64, s64, u32>([](s64 a, s64 b, u32 c, u32 mode) {
                   return multiply_add(a, b, c, from_mode<MultiplyAddForm>(mode));
                 }),
                 {statement.target(arguments[0]), read_selected(statement, arguments[1], first_is_signed),
                  read_selected(statement, arguments[2], second_is_signed), statement.value(arguments[3])},
                 to_mode(form));
}

}  // namespace

void add_video_instructions(Families& families) {
  for (const char* opcode : {"vadd", "vsub", "vabsdiff", "vmin", "vmax", "vshl", "vshr", "vset"})
    families[opcode] = decode_scalar;
  for (const char* opcode : {"vadd2", "vsub2", "vavrg2", "vabsdiff2", "vmin2", "vmax2", "vset2", "vadd4",
                             "vsub4", "vavrg4", "vabsdiff4", "vmin4", "vmax4", "vset4"})
    families[opcode] = decode_simd;
  families["vmad"] = decode_multiply_add;
}

}  // namespace lockstep::ptx
