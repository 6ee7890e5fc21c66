// What libFuzzer calls.

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/fuzz/target.h"

extern "C" {

int LLVMFuzzerTestOneInput(const char* data, size_t size) {
    reprise::fuzz::accepts({data, size});
    return 0;
}

decltype(mmap) __real_mmap;

// Without this, ASan lets a parser read past the end of a mapped file as far as the end of the page.
void* __wrap_mmap(void* address, size_t size, int protection, int flags, int descriptor, off_t offset) {
    void* mapping = __real_mmap(address, size, protection, flags, descriptor, offset);
    if (mapping != MAP_FAILED) ASAN_POISON_MEMORY_REGION(static_cast<char*>(mapping) + size, -size % getpagesize());
    return mapping;
}
}
