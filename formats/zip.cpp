#include "formats/zip.hpp"

#include <fcntl.h>
#include <unistd.h>
#include <zip.h>

#include <cerrno>
#include <cstdio>
#include <deque>
#include <exception>
#include <map>
#include <new>

#include "formats/errors.hpp"
#include "formats/temporary_copy.hpp"

namespace tenon::io {
namespace {

using namespace std::string_view_literals;
using Archive = std::unique_ptr<zip_t, void (*)(zip_t*)>;

constexpr std::string_view member_mark = "PK\3\4";
constexpr std::string_view empty_zip = "PK\5\6\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"sv;

struct ZipError : zip_error_t {
  explicit ZipError(int code = ZIP_ER_OK) : zip_error_t() { zip_error_init_with_code(this, code); }
  ZipError(const ZipError&) = delete;
  ZipError& operator=(const ZipError&) = delete;
  ~ZipError() { zip_error_fini(this); }
};

[[noreturn]] void fail_with(zip_error_t* error) {
  switch (zip_error_code_zip(error)) {
    case ZIP_ER_MEMORY: throw std::bad_alloc();
    case ZIP_ER_NOZIP: fail("it is cut short or corrupt: its zip directory is missing or damaged");
    case ZIP_ER_CRC: fail("it is corrupt: its checksum is wrong");
    case ZIP_ER_EOF:
    case ZIP_ER_INCONS:
    case ZIP_ER_ZLIB: fail("it is corrupt: {}", zip_error_strerror(error));
    default: fail("{}", zip_error_strerror(error));
  }
}

// Takes the source, which is null if there was no memory for it.
Archive open_source(zip_source_t* source, int flags) {
  if (source == nullptr) throw std::bad_alloc();
  ZipError error;
  Archive archive(zip_open_from_source(source, flags, &error), zip_discard);
  if (archive) return archive;
  zip_source_free(source);
  fail_with(&error);
}

// ---- Reading ----

Archive open_descriptor(int descriptor) {
  const int copy = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);  // libzip closes the one that it is given.
  if (copy < 0) fail_with_errno();
  int code = ZIP_ER_OK;
  Archive archive(zip_fdopen(copy, 0, &code), zip_discard);
  if (archive) return archive;
  ZipError error(code);
  close(copy);
  fail_with(&error);
}

struct SizedArchive {
  Archive archive;
  std::uint64_t bytes;
};

// libzip must seek, so it reads a stream from a copy. That is a temporary file, or `in_memory` if none can be made.
SizedArchive open_copy(Reader& stream, std::string& in_memory) {
  const TemporaryCopy copy(stream);
  if (!copy.file) {
    try {
      in_memory = stream.read_rest("its zip records");
    } catch (const LimitError& error) {
      fail<LimitError>("{}; and {}", copy.refusal, error.what());
    }
    return {open_source(zip_source_buffer_create(in_memory.data(), in_memory.size(), 0, nullptr), ZIP_RDONLY),
            in_memory.size()};
  }
  return {open_descriptor(fileno(copy.file.get())), copy.bytes};
}

SizedArchive open_whole(Reader& file, std::string& in_memory) {
  const std::optional<int> descriptor = file.descriptor();
  if (!descriptor) return open_copy(file, in_memory);
  return {open_descriptor(*descriptor), static_cast<std::uint64_t>(file.remaining().value_or(0))};
}

ZipMember member_from(const zip_stat_t& entry) {
  ZipMember member{entry.index, entry.name, entry.size, {}, {}};
  if (entry.encryption_method != ZIP_EM_NONE) {
    member.refusal = "it is encrypted";
  } else if (entry.comp_method == ZIP_CM_STORE) {
    member.most_bytes = static_cast<std::int64_t>(entry.comp_size);
  } else if (entry.comp_method != ZIP_CM_DEFLATE) {
    member.refusal = fmt::format("it is compressed by method {}, but Tenon reads only deflate", entry.comp_method);
  }
  return member;
}

// ---- Writing ----

// A source of our own, which libzip drives by sending it commands. No exception may pass through libzip, which is C,
// so one that is thrown waits for `rethrow_failure`.
class CustomSource {
 public:
  CustomSource() = default;
  CustomSource(const CustomSource&) = delete;
  CustomSource& operator=(const CustomSource&) = delete;
  virtual ~CustomSource() = default;

  // Null if there is no memory for it. It must not outlive this.
  zip_source_t* handle() { return zip_source_function_create(obey, this, nullptr); }

  void rethrow_failure() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 protected:
  zip_error_t* error() { return &error_; }

 private:
  virtual zip_int64_t run(zip_source_cmd_t command, void* data, zip_uint64_t size) = 0;

  static zip_int64_t obey(void* self, void* data, zip_uint64_t size, zip_source_cmd_t command) noexcept {
    CustomSource& source = *static_cast<CustomSource*>(self);
    if (command == ZIP_SOURCE_ERROR) return zip_error_to_data(source.error(), data, size);
    try {
      return source.run(command, data, size);
    } catch (...) {
      source.failure_ = std::current_exception();
      zip_error_set(source.error(), ZIP_ER_INTERNAL, 0);
      return -1;
    }
  }

  ZipError error_;
  std::exception_ptr failure_;
};

// A member's bytes, which are open only while libzip copies them.
class MemberInput final : public CustomSource {
 public:
  explicit MemberInput(const NewZipMember& member) : member_(&member) {}

  const std::string& name() const { return member_->name; }

 private:
  zip_int64_t run(zip_source_cmd_t command, void* data, zip_uint64_t size) override {
    switch (command) {
      case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_READABLE;
      case ZIP_SOURCE_STAT: {
        zip_stat_t& entry = *static_cast<zip_stat_t*>(data);
        entry.size = entry.comp_size = member_->size;
        entry.comp_method = ZIP_CM_STORE;
        entry.valid |= ZIP_STAT_SIZE | ZIP_STAT_COMP_SIZE | ZIP_STAT_COMP_METHOD;
        return sizeof(entry);
      }
      case ZIP_SOURCE_OPEN: bytes_ = member_->open(); return 0;
      case ZIP_SOURCE_READ: return static_cast<zip_int64_t>(bytes_({static_cast<char*>(data), size}));
      case ZIP_SOURCE_CLOSE: bytes_ = nullptr; return 0;
      default: return 0;  // There is nothing to free.
    }
  }

  const NewZipMember* member_;
  Source bytes_;
};

// Where libzip writes. It goes back to correct each member's header once it knows the checksum, but a sink may be a
// pipe or a gzip stream, which cannot go back. So the file is made twice: a rehearsal drops the bytes and notes the
// corrections, and the second run sends each byte to the sink already corrected.
class ForwardOutput final : public CustomSource {
 public:
  // With no sink, it is the rehearsal.
  zip_source_t* start(Sink out) {
    out_ = out;
    position_ = end_ = 0;
    return handle();
  }

 private:
  zip_int64_t run(zip_source_cmd_t command, void* data, zip_uint64_t size) override {
    switch (command) {
      case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_WRITABLE;
      case ZIP_SOURCE_TELL_WRITE: return static_cast<zip_int64_t>(position_);
      case ZIP_SOURCE_SEEK_WRITE: {
        const zip_int64_t target = zip_source_seek_compute_offset(position_, end_, data, size, error());
        if (target < 0) return -1;
        position_ = static_cast<std::uint64_t>(target);
        return 0;
      }
      case ZIP_SOURCE_WRITE: write({static_cast<const char*>(data), size}); return static_cast<zip_int64_t>(size);
      default: return 0;  // There is nothing to read, open, commit or free.
    }
  }

  // A correction starts and ends where the write that it replaces did.
  void write(std::string_view bytes) {
    if (bytes.empty()) return;
    const bool is_correction = position_ < end_;
    if (is_correction && !out_) corrections_[position_] = bytes;
    if (!is_correction && out_) {
      const auto corrected = corrections_.find(position_);
      out_(corrected == corrections_.end() ? bytes : corrected->second);
    }
    position_ += bytes.size();
    end_ = std::max(end_, position_);
  }

  Sink out_;
  std::uint64_t position_ = 0, end_ = 0;
  std::map<std::uint64_t, std::string> corrections_;  // By position.
};

void add_member(zip_t* archive, MemberInput& member) {
  constexpr zip_uint16_t midnight = 0, first_day = 0x21;  // 1 January 1980, as DOS counts.
  zip_source_t* const contents = member.handle();
  if (contents == nullptr) throw std::bad_alloc();
  const zip_int64_t added = zip_file_add(archive, member.name().c_str(), contents, ZIP_FL_ENC_UTF_8);
  if (added < 0) zip_source_free(contents);
  const auto index = static_cast<zip_uint64_t>(added);
  if (added < 0 || zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) < 0 ||
      zip_file_set_dostime(archive, index, midnight, first_day, 0) < 0)
    fail_with(zip_get_error(archive));
}

}  // namespace

bool is_zip(Reader& reader) { return reader.peek(4) == member_mark || reader.peek(4) == empty_zip.substr(0, 4); }

ZipReader::ZipReader(Reader& file) : archive_(nullptr, zip_discard) {
  const bool starts_with_member = file.peek(member_mark.size()) == member_mark;
  // ZIP_CHECKCONS is left off, since with it one damaged header would bar every member.
  auto [archive, room] = open_whole(file, bytes_);
  archive_ = std::move(archive);

  const auto count = static_cast<zip_uint64_t>(zip_get_num_entries(archive_.get(), 0));
  if (count == 0 && starts_with_member) fail("it is cut short or corrupt: its zip directory lists no member");
  for (zip_uint64_t index = 0; index < count; ++index) {
    zip_stat_t entry;
    if (zip_stat_index(archive_.get(), index, ZIP_FL_ENC_RAW, &entry) < 0) fail_with(zip_get_error(archive_.get()));
    // Members that overlapped could make a small file take any time to read.
    if (entry.comp_size > room) fail("it is corrupt: its zip directory lists more bytes than the file has");
    room -= entry.comp_size;
    members_.push_back(member_from(entry));
  }
}

Source ZipReader::unpacked(const ZipMember& member) const {
  zip_file_t* const opened = zip_fopen_index(archive_.get(), member.index, 0);
  if (opened == nullptr) fail_with(zip_get_error(archive_.get()));
  return [file = std::shared_ptr<zip_file_t>(opened, zip_fclose)](std::span<char> into) {
    std::size_t filled = 0;
    while (filled < into.size()) {
      const zip_int64_t got = zip_fread(file.get(), &into[filled], into.size() - filled);
      if (got < 0) fail_with(zip_file_get_error(file.get()));
      if (got == 0) break;
      filled += static_cast<std::size_t>(got);
    }
    return filled;
  };
}

void write_zip(Sink out, const std::vector<NewZipMember>& members) {
  if (members.empty()) return out(empty_zip);  // libzip would write nothing.
  std::deque<MemberInput> inputs(members.begin(), members.end());
  ForwardOutput output;
  for (const Sink sink : {Sink(), out}) {
    Archive archive = open_source(output.start(sink), ZIP_CREATE | ZIP_TRUNCATE);
    for (MemberInput& input : inputs) add_member(archive.get(), input);
    // Closing writes the file, and frees the archive only if that succeeds.
    zip_t* const closing = archive.release();
    if (zip_close(closing) < 0) archive.reset(closing);
    output.rethrow_failure();
    for (const MemberInput& input : inputs) input.rethrow_failure();
    if (archive) fail_with(zip_get_error(archive.get()));
  }
}

}  // namespace tenon::io
