// NumPy's .npy: a magic string, a version, the length of a header, that header as a Python dict, and the elements.
#include <algorithm>
#include <charconv>

#include "core/array.hpp"
#include "formats/errors.hpp"
#include "formats/formats.hpp"
#include "formats/tensors/elements.hpp"

namespace tenon::io {
namespace {

constexpr std::string_view magic = "\x93NUMPY";
constexpr std::uint64_t longest_header = 1U << 20U;

// The few Python literals that a header is made of.
class Literals {
 public:
  explicit Literals(std::string_view text) : rest_(text) {}

  bool take(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }
  void expect(std::string_view token) {
    if (!take(token)) fail_for(excerpt(token));
  }
  void expect_end() {
    skip_spaces();
    if (!rest_.empty()) fail_for("nothing more");
  }

  std::string_view string() {
    const char quote = take("'") ? '\'' : take("\"") ? '"' : '\0';
    const std::size_t length = rest_.find(quote);
    if (quote == '\0' || length == std::string_view::npos) fail_for("a string");
    const std::string_view text = rest_.substr(0, length);
    rest_.remove_prefix(length + 1);
    return text;
  }
  bool truth() {
    if (take("True")) return true;
    if (!take("False")) fail_for("True or False");
    return false;
  }
  std::int64_t extent() {
    skip_spaces();
    std::int64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), value);
    if (error != std::errc{} || value < 0) fail_for("an extent from 0 to 2^63");
    rest_ = {end, rest_.end()};
    take("L");  // Python 2 marked its long integers.
    return value;
  }
  // Items between brackets, with commas between them and perhaps after the last.
  void list(std::string_view open, std::string_view close, FunctionRef<void()> item) {
    expect(open);
    while (!take(close)) {
      item();
      if (!take(",")) return expect(close);
    }
  }

 private:
  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }
  [[noreturn]] void fail_for(std::string_view wanted) const {
    fail("its header has {} where {} should be", excerpt(rest_.substr(0, 20)), wanted);
  }

  std::string_view rest_;
};

struct Header {
  std::string descr;  // A byte order, a kind and a size: "<f4".
  bool fortran_order;
  Extents shape;
};

Header header_from(std::string_view text) {
  std::optional<std::string> descr;
  std::optional<bool> fortran_order;
  std::optional<Extents> shape;
  Literals literals(text);
  literals.list("{", "}", [&] {
    const std::string_view key = literals.string();
    literals.expect(":");
    if (key == "descr") {
      if (literals.take("[")) fail("it holds records with fields; save each field as an array of its own");
      descr = literals.string();
    } else if (key == "fortran_order") {
      fortran_order = literals.truth();
    } else if (key == "shape") {
      Extents& extents = shape.emplace();
      literals.list("(", ")", [&] { extents.push_back(literals.extent()); });
    } else {
      fail("its header has the unknown key {}", excerpt(key));
    }
  });
  literals.expect_end();
  if (!descr || !fortran_order || !shape) fail("its header lacks one of descr, fortran_order and shape");
  return {*descr, *fortran_order, *shape};
}

ElementType element_type_from(std::string_view descr) {
  if (descr.size() == 3 && std::string_view("<>|=").find(descr[0]) != std::string_view::npos) {
    for (const std::string_view known : {"b1", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8"})
      if (descr.ends_with(known)) return {static_cast<Kind>(known[0]), known[1] - '0'};
  }
  if (descr == "|O") fail("it holds pickled Python objects, which Tenon does not read");
  fail("its dtype is {}, but Tenon reads only booleans, integers and real floats of up to 64 bits", excerpt(descr));
}

}  // namespace

bool is_npy(Reader& reader) { return reader.peek(magic.size()) == magic; }

NpyLayout read_npy_header(Reader& reader) {
  if (!is_npy(reader)) fail("it is not a .npy file");
  reader.skip(magic.size());
  const std::uint64_t major = reader.read_unsigned(1, std::endian::little, "its version");
  const std::uint64_t minor = reader.read_unsigned(1, std::endian::little, "its version");
  if (major < 1 || major > 3 || minor != 0)
    fail("its version is {}.{}, but Tenon reads 1.0, 2.0 and 3.0", major, minor);
  const std::uint64_t length = reader.read_unsigned(major == 1 ? 2 : 4, std::endian::little, "its header's length");
  if (length > longest_header) fail("its header of {} bytes is over the limit of {}", length, longest_header);

  const Header header = header_from(reader.read(static_cast<std::int64_t>(length), "its header"));
  const ElementType type = element_type_from(header.descr);
  const char mark = header.descr[0];
  const std::endian order = mark == '<' ? std::endian::little : mark == '>' ? std::endian::big : std::endian::native;
  return {type, order, header.fortran_order, header.shape};
}

Tensor read_npy(Reader& reader) {
  auto [type, order, is_fortran_order, shape] = read_npy_header(reader);
  if (!is_fortran_order) return read_elements(reader, type, order, shape);
  std::ranges::reverse(shape);
  return read_elements(reader, type, order, shape).transpose().clone();
}

std::string npy_header(const Tensor& tensor) {
  constexpr std::int64_t before_header = std::ssize(magic) + 4, alignment = 64;
  const ElementType type = element_type_of(tensor.dtype());
  const std::string shape = str(tensor.shape());
  std::string header = fmt::format("{{'descr': '{}{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                   type.bytes == 1 ? '|' : '<', static_cast<char>(type.kind), type.bytes,
                                   shape.substr(1, shape.size() - 2), tensor.shape().size() == 1 ? "," : "");
  const std::int64_t used = before_header + std::ssize(header) + 1;
  header.append(static_cast<std::size_t>(round_up(used, alignment) - used), ' ').push_back('\n');
  const std::string version("\1\0", 2);
  return std::string(magic) + version + bytes_of(header.size(), 2, std::endian::little) + header;
}

void write_npy(Sink out, const Tensor& tensor) {
  out(npy_header(tensor));
  write_elements(out, tensor, std::endian::little);
}

}  // namespace tenon::io
