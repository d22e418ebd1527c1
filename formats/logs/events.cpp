// A record is a length and a message, each followed by its checksum. The message is TensorFlow's `Event`, in the
// encoding of Protocol Buffers. The few fields needed are written here, since the main library does not link those.
#include "formats/logs/events.hpp"

#include <fmt/core.h>
#include <utf8.h>

#include <chrono>

#include "formats/writer.hpp"

namespace tenon::io {
namespace {

// Field numbers: of an Event, of its Summary, of a value in that, and of its SessionLog.
constexpr unsigned wall_time_field = 1, step_field = 2, file_version_field = 3, summary_field = 5, session_field = 7;
constexpr unsigned value_field = 1;
constexpr unsigned tag_field = 1, number_field = 2;
constexpr unsigned status_field = 1, session_started = 1;

enum class Wire : std::uint8_t { varint = 0, eight_bytes = 1, sized = 2, four_bytes = 5 };

std::string little_endian(std::uint64_t value, int bytes) { return bytes_of(value, bytes, std::endian::little); }

std::string varint(std::uint64_t value) {
  std::string bytes;
  for (; value >= 0x80U; value >>= 7U) bytes += static_cast<char>(value | 0x80U);
  return bytes + static_cast<char>(value);
}

std::string key(unsigned field, Wire wire) { return varint(field << 3U | static_cast<unsigned>(wire)); }
std::string integer(unsigned field, std::uint64_t value) { return key(field, Wire::varint) + varint(value); }
std::string sized(unsigned field, const std::string& bytes) {
  return key(field, Wire::sized) + varint(bytes.size()) + bytes;
}

// Castagnoli's CRC, which zlib lacks, rotated and offset as the format asks.
std::string checksum_of(std::string_view bytes) {
  constexpr std::uint32_t polynomial = 0x82F63B78, offset = 0xA282EAD8;
  std::uint32_t crc = ~0U;
  for (const char byte : bytes) {
    crc ^= static_cast<unsigned char>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1U) ^ ((crc & 1U) * polynomial);
  }
  return little_endian(std::rotr(~crc, 15) + offset, 4);
}

auto time_now() { return std::chrono::system_clock::now().time_since_epoch(); }

std::string record(std::int64_t step, const std::string& what) {
  const double seconds = std::chrono::duration<double>(time_now()).count();
  const std::string event = key(wall_time_field, Wire::eight_bytes) +
                            little_endian(std::bit_cast<std::uint64_t>(seconds), 8) +
                            integer(step_field, static_cast<std::uint64_t>(step)) + what;
  const std::string length = little_endian(event.size(), 8);
  return length + checksum_of(length) + event + checksum_of(event);
}

}  // namespace

std::string new_event_file_name() {
  constexpr std::int64_t per_second = 1'000'000'000;
  const std::int64_t nanoseconds = std::chrono::nanoseconds(time_now()).count();
  return fmt::format("events.out.tfevents.{}.{:09}", nanoseconds / per_second, nanoseconds % per_second);
}

std::string opening_events(std::int64_t first_step) {
  return record(0, sized(file_version_field, "brain.Event:2")) +
         record(first_step, sized(session_field, integer(status_field, session_started)));
}

std::string scalars_event(std::int64_t step, const std::vector<std::pair<std::string, double>>& scalars) {
  std::string summary;
  for (const auto& [tag, number] : scalars)
    summary += sized(value_field, sized(tag_field, utf8::replace_invalid(tag)) + key(number_field, Wire::four_bytes) +
                                      little_endian(std::bit_cast<std::uint32_t>(static_cast<float>(number)), 4));
  return record(step, sized(summary_field, summary));
}

}  // namespace tenon::io
