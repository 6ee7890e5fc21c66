#pragma once

#include <vector>

#include "server/chat/conversation.h"
#include "server/chat/template_traits.h"
#include "server/json/json.h"

namespace reprise {

// Adds `messages` and `tools` to a template's variables, as Hugging Face's templates expect them, and in a layout that
// this one accepts.
void add_conversation(Json& variables, std::vector<Message> messages, std::vector<Tool> tools,
                      const TemplateTraits& traits);

// Its name, description and parameters, as JSON.
std::string describe_tool(const Tool& tool);

}  // namespace reprise
