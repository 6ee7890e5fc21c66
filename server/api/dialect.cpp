#include "server/api/dialect.h"

#include <random>

#include "server/api/conversation_fields.h"
#include "server/api/request_options.h"

namespace reprise {

std::string random_id(std::string_view prefix) {
    std::random_device device;
    std::string id(prefix);
    for (int word = 0; word < 3; ++word) {
        const uint32_t bits = device();
        for (int shift = 0; shift < 32; shift += 4) id += "0123456789abcdef"[bits >> shift & 15];
    }
    return id;
}

Call start_call(const Field& body, const ServedModel& model, std::string_view id_prefix, bool may_be_empty) {
    if (const Field name = body["model"]) (void)name.string();  // any name means the served model
    return {.id = random_id(id_prefix),
            .options = read_options(body, model.defaults(), model.vocab(), may_be_empty),
            .stream = is_true(body["stream"])};
}

}  // namespace reprise
