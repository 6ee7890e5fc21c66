#pragma once

#include <string>
#include <string_view>

namespace reprise {

// Turns bytes, however they are cut into pieces, into whole characters. Each broken sequence becomes U+FFFD.
class Utf8Decoder {
public:
    // Holds back an unfinished character.
    std::string push(std::string_view bytes);
    // What is left when no more bytes will come.
    std::string finish();

private:
    std::string unfinished_;
};

bool is_utf8(std::string_view bytes);

// Of valid UTF-8.
size_t count_characters(std::string_view text);

}  // namespace reprise
