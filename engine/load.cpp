#include "engine/load.h"

#include <stdexcept>

#include "backends/cpu/cpu_backend.h"
#include "backends/system/resources.h"
#include "engine/models/models.h"

namespace reprise {
namespace {

// For the tokenizer, connections and requests in flight.
constexpr size_t kServerBytes = size_t{128} << 20;

std::string mebibytes(size_t bytes) {
    return std::to_string(bytes >> 20) + " MiB";
}

}  // namespace

LoadedModel load_model(const ModelFile& file, const LoadOptions& options) {
    Program program = record_model(file.config, *file.weights, options.draft_head);
    const int threads = options.threads > 0 ? options.threads : usable_cores();
    const size_t available = available_memory();
    const size_t fixed = cpu_backend_bytes(program, threads) + kServerBytes;
    const size_t needed = fixed + program.sizes.state + program.sizes.page;
    if (needed > available) {
        throw std::runtime_error("the model does not fit in memory: it needs " + mebibytes(needed) + ", and " +
                                 mebibytes(available) + " are available; try a smaller quantisation");
    }
    return {
        make_cpu_backend(std::move(program), threads), available - fixed,
        "CPU (" + cpu_instruction_set() + "), " + std::to_string(threads) + (threads == 1 ? " thread" : " threads")};
}

}  // namespace reprise
