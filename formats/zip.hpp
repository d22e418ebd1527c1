// Zip files, through libzip.
#pragma once

#include <memory>
#include <vector>

#include "formats/reader.hpp"
#include "formats/writer.hpp"

struct zip;

namespace tenon::io {

// By its first bytes.
bool is_zip(Reader& reader);

// What a zip file's directory says of one member.
struct ZipMember {
  std::uint64_t index;
  std::string name;
  std::uint64_t size;  // Unpacked.
  // How many bytes it can give, if the file's own size vouches for that. It does not for compressed ones.
  std::optional<std::int64_t> most_bytes;
  std::string refusal;  // Why Tenon cannot unpack it, if it cannot.
};

class ZipReader {
 public:
  // Takes the whole file. The directory is at the end, so a pipe or a gzipped file is first copied to a temporary file.
  explicit ZipReader(Reader& file);

  const std::vector<ZipMember>& members() const { return members_; }
  // The source must not outlive this. It throws if the member is damaged, which may show only at its end.
  Source unpacked(const ZipMember& member) const;

 private:
  std::string bytes_;  // The copy, only where no temporary file can be made.
  std::unique_ptr<zip, void (*)(zip*)> archive_;
  std::vector<ZipMember> members_;
};

// A member to write.
struct NewZipMember {
  std::string name;
  std::uint64_t size;
  // Called twice, and must give the same bytes both times. Each source is destroyed before the next is opened.
  std::function<Source()> open;
};

// Stores the members uncompressed and undated, so equal members give equal files.
void write_zip(Sink out, const std::vector<NewZipMember>& members);

}  // namespace tenon::io
