#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace reprise::fuzz {

// Each target defines this. False if the parser refuses the input in the way that it promises; all else is a finding.
bool accepts(std::string_view input);

// Ends the program if a promise is broken.
void require(bool holds, std::string_view promise);

// The process's own folder, after it has been emptied.
const std::filesystem::path& empty_folder();
void write_file(const std::filesystem::path& path, std::string_view contents);

// More than the weights of any seed take.
inline constexpr size_t kWeightBytes = size_t{1} << 20;

// Takes a model's files as far as a server does before it starts a backend.
bool loads_model(const std::filesystem::path& path, const std::string& quantize = {});

}  // namespace reprise::fuzz
