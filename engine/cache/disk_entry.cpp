#include "engine/cache/disk_entry.h"

#include <openssl/sha.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <cerrno>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <memory>
#include <sstream>
#include <stdexcept>
#include <system_error>

namespace reprise {
namespace {

constexpr uint32_t kFormatVersion = 1;
constexpr std::string_view kUnfinished = ".part-";

struct Header {
    std::array<char, 8> magic = {'R', 'E', 'P', 'R', 'I', 'S', 'E', '\n'};
    uint32_t version = kFormatVersion;
    uint32_t position = 0;
    uint64_t identity = 0;
    Digest digest{};
    uint64_t size = 0;
    uint64_t checksum = 0;

    bool operator==(const Header&) const = default;
};
static_assert(sizeof(Header) == 56);

Header header_of(const DiskEntry& entry, std::span<const std::byte> payload) {
    return {.position = static_cast<uint32_t>(entry.position),
            .identity = entry.identity,
            .digest = entry.digest,
            .size = payload.size(),
            .checksum = XXH3_64bits(payload.data(), payload.size())};
}

// Clients choose the salt and the tokens, so this hash must be one for which nobody can construct a collision.
Digest digest_of(std::span<const std::byte> bytes) {
    std::array<unsigned char, SHA256_DIGEST_LENGTH> hash{};
    if (SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), hash.data()) == nullptr) {
        throw std::runtime_error("OpenSSL cannot compute SHA-256.");
    }
    Digest digest;
    std::memcpy(digest.data(), hash.data(), sizeof digest);
    return digest;
}

Digest extend(const Digest& digest, std::span<const Token> tokens) {
    std::array<std::byte, sizeof(Digest) + kPageTokens * sizeof(Token)> bytes{};
    std::ranges::copy(std::as_bytes(tokens), std::ranges::copy(std::as_bytes(std::span(digest)), bytes.begin()).out);
    return digest_of(std::span(bytes).first(sizeof(Digest) + tokens.size_bytes()));
}

void check(bool succeeded) {
    if (!succeeded) throw std::system_error(errno, std::generic_category());
}

}  // namespace

std::string DiskEntry::file_name() const {
    std::array<char, 96> name{};
    const int length = std::snprintf(name.data(), name.size(), "%016" PRIx64 "-%016" PRIx64 "-%016" PRIx64 "-%d.%s",
                                     identity, digest[0], digest[1], position, pool == Pool::kState ? "state" : "page");
    return {name.data(), static_cast<size_t>(length)};
}

std::optional<DiskEntry> DiskEntry::from_file_name(const std::string& name) {
    DiskEntry entry{.pool = name.ends_with(".state") ? Pool::kState : Pool::kPage};
    char dash = 0;
    std::istringstream(name) >> std::hex >> entry.identity >> dash >> entry.digest[0] >> dash >> entry.digest[1] >>
        dash >> std::dec >> entry.position;
    if (entry.position <= 0 || entry.file_name() != name) return std::nullopt;
    return entry;
}

uint64_t disk_identity(std::string_view model_identity, const BackendTraits& traits) {
    std::ostringstream text;
    text << kFormatVersion << '\n'
         << model_identity << '\n'
         << traits.arithmetic << '\n'
         << traits.sizes.state << ' ' << traits.sizes.record << ' ' << traits.sizes.page;
    return XXH3_64bits(text.view().data(), text.view().size());
}

EntryNames::EntryNames(uint64_t identity, const CacheKey& key) : identity_(identity), tokens_(key.tokens) {
    chain_.push_back(digest_of(std::as_bytes(std::span(key.salt))));
    for (size_t start = 0; start + kPageTokens <= tokens_.size(); start += kPageTokens) {
        chain_.push_back(extend(chain_.back(), tokens_.subspan(start, kPageTokens)));
    }
}

DiskEntry EntryNames::at(Pool pool, int position) const {
    const int partial = position % kPageTokens;
    const Digest& whole = chain_[position / kPageTokens];
    return {identity_, pool, position,
            partial == 0 ? whole : extend(whole, tokens_.subspan(position - partial, partial))};
}

size_t entry_file_size(size_t payload_size) {
    return sizeof(Header) + payload_size;
}

// No fsync: after a power cut, the checksum finds what was lost.
void write_entry(const std::filesystem::path& folder, const DiskEntry& entry, std::span<const std::byte> payload) {
    const Header header = header_of(entry, payload);
    const std::filesystem::path path = folder / entry.file_name();
    std::string unfinished = path.string().append(kUnfinished).append("XXXXXX");
    const int descriptor = mkstemp(unfinished.data());  // for its owner alone
    check(descriptor >= 0);
    try {
        const std::unique_ptr<FILE, int (*)(FILE*)> file(fdopen(descriptor, "wb"), std::fclose);
        check(file && std::fwrite(&header, sizeof header, 1, file.get()) == 1 &&
              std::fwrite(payload.data(), payload.size(), 1, file.get()) == 1 && std::fflush(file.get()) == 0);
        std::filesystem::rename(unfinished, path);
    } catch (...) {
        unlink(unfinished.c_str());
        throw;
    }
}

void read_entry(const std::filesystem::path& folder, const DiskEntry& entry, std::span<std::byte> payload) {
    std::ifstream file(folder / entry.file_name(), std::ios::binary);
    check(file.is_open());
    Header header;
    file.read(reinterpret_cast<char*>(&header), sizeof header);
    file.read(reinterpret_cast<char*>(payload.data()), std::ssize(payload));
    if (!file) throw std::runtime_error("it is truncated");
    if (header.identity != entry.identity) throw std::runtime_error("it comes from other weights or arithmetic");
    if (header != header_of(entry, payload)) throw std::runtime_error("it is damaged");
}

bool is_unfinished_entry(const std::string& name) {
    const size_t end = name.find(kUnfinished);
    return end != std::string::npos && DiskEntry::from_file_name(name.substr(0, end));
}

}  // namespace reprise
