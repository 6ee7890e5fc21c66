// Stands in for libFuzzer in an ordinary build: gives each file to the target, and prints those that it refuses.

#include <fstream>
#include <iostream>
#include <span>
#include <sstream>

#include "tests/fuzz/target.h"

int main(int argc, char** argv) {
    for (const char* path : std::span(argv, argc).subspan(1)) {
        const std::ifstream file(path, std::ios::binary);
        reprise::fuzz::require(file.is_open(), "the input can be read");
        std::ostringstream input;
        input << file.rdbuf();
        if (!reprise::fuzz::accepts(input.view())) std::cout << path << '\n';
    }
}
