#include "formats/errors.hpp"

#include <algorithm>
#include <cerrno>
#include <new>
#include <system_error>

#include "core/float_mode.hpp"

namespace tenon::io {

void fail_with_errno() { throw FileError(std::generic_category().message(errno)); }

void about(std::string_view subject, FunctionRef<void()> action) {
  const TrapsOff traps_off;
  try {
    action();
  } catch (const FileError& error) {
    fail("{}: {}", subject, error.what());
  } catch (const LimitError& error) {
    fail<LimitError>("{}: {}", subject, error.what());
  } catch (const ShapeError& error) {
    fail<ShapeError>("{}: {}", subject, error.what());
  } catch (const TypeError& error) {
    fail<TypeError>("{}: {}", subject, error.what());
  } catch (const std::bad_alloc&) {
    fail<LimitError>("{}: out of memory", subject);
  }
}

std::string excerpt(std::string_view text) {
  constexpr std::size_t longest = 100;
  std::size_t length = std::min(text.size(), longest);
  const auto byte = [&](std::size_t i) { return unsigned{static_cast<unsigned char>(text[i])}; };
  while (length > 0 && length < text.size() && (byte(length) & 0xC0U) == 0x80) --length;  // Keeps characters whole.
  std::string shown;
  for (std::size_t i = 0; i < length; ++i)
    shown += byte(i) < 0x20 || byte(i) == 0x7F ? fmt::format("\\x{:02x}", byte(i)) : std::string(1, text[i]);
  return fmt::format("\"{}{}\"", shown, length < text.size() ? "..." : "");
}

}  // namespace tenon::io
