#include "server/api/dialect.h"

#include "server/api/conversation_fields.h"
#include "server/api/request_options.h"

namespace reprise {

Call start_call(const Field& body, const ServedModel& model, std::string_view id_prefix, bool may_be_empty) {
    if (const Field name = body["model"]) (void)name.string();  // any name means the served model
    return {.id = random_id(id_prefix),
            .options = read_options(body, model.defaults(), model.vocab(), may_be_empty),
            .stream = is_true(body["stream"])};
}

}  // namespace reprise
