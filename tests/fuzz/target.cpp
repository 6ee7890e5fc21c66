#include "tests/fuzz/target.h"

#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <iostream>

namespace reprise::fuzz {
namespace {

namespace fs = std::filesystem;

struct OwnFolder {
    OwnFolder() { require(fs::create_directory(path), "the scratch folder is new"); }
    ~OwnFolder() {
        std::error_code ignored;
        fs::remove_all(path, ignored);
    }

    fs::path path = fs::temp_directory_path() / ("reprise-fuzz-" + std::to_string(getpid()));
};

}  // namespace

void require(bool holds, std::string_view promise) {
    if (holds) return;
    std::cerr << "Not true: " << promise << '\n';
    std::abort();
}

const fs::path& empty_folder() {
    static const OwnFolder folder;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder.path)) fs::remove(entry);
    return folder.path;
}

void write_file(const fs::path& path, std::string_view contents) {
    require((std::ofstream(path, std::ios::binary) << contents << std::flush).good(), "the input can be written");
}

}  // namespace reprise::fuzz
