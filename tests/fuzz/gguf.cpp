// The input is a GGUF file. One that ends in "..." is followed by zeros, so that mutations fall on headers, not
// weights.

#include "tests/fuzz/target.h"

bool reprise::fuzz::accepts(std::string_view input) {
    const std::filesystem::path path = empty_folder() / "model.gguf";
    write_file(path, input);
    if (input.ends_with("...")) std::filesystem::resize_file(path, input.size() + kWeightBytes);
    return loads_model(path);
}
