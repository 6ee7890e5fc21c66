#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "server/json/json.h"

namespace reprise {

// A value in a request, and the path to it. Null counts as absent. Reading a value as what it is not, or outside its
// range, throws an ApiError that names the path.
class Field {
public:
    // The document must outlive every field taken from it.
    explicit Field(const Json& document) : Field(&document, {}) {}

    explicit operator bool() const { return value_ != nullptr; }
    [[nodiscard]] const std::string& path() const { return path_; }
    [[nodiscard]] bool is_string() const;
    [[nodiscard]] bool is_array() const;

    // True even if the key's value is null.
    [[nodiscard]] bool has(std::string_view key) const;
    // Absent if this object is absent.
    Field operator[](std::string_view key) const;
    [[nodiscard]] std::vector<std::pair<std::string, Field>> members() const;
    [[nodiscard]] size_t length() const;
    [[nodiscard]] Field item(size_t index) const;

    [[nodiscard]] bool boolean() const;
    [[nodiscard]] const std::string& string() const;
    [[nodiscard]] float number(double least, double most) const;
    [[nodiscard]] int64_t integer(int64_t least, int64_t most = INT64_MAX) const;
    [[nodiscard]] std::vector<int32_t> integers(int32_t least, int32_t most) const;
    // Any signed or unsigned 64-bit integer.
    [[nodiscard]] uint64_t bits() const;
    // The value as compact JSON.
    [[nodiscard]] std::string text() const;

    // `complaint` ends a sentence that starts with the path.
    [[noreturn]] void refuse(const std::string& complaint, std::string code = "invalid_value") const;

private:
    Field(const Json* value, std::string path);
    [[nodiscard]] Field member(std::string_view key, const Json* value) const;
    [[nodiscard]] bool is_number() const;
    void require(bool met, const char* kind) const;

    const Json* value_;
    std::string path_;
};

}  // namespace reprise
