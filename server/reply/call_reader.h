#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "server/reply/events.h"
#include "server/reply/output_format.h"

namespace reprise {

// Reads what follows the opening tag of a tool call, a byte at a time, and gives its name and its arguments as JSON.
// It gives nothing until it is sure of a call to a declared tool, and from then on forgives mistakes.
class CallReader {
public:
    enum class State : uint8_t { kUnsure, kNotACall, kReading, kEnded };

    virtual ~CallReader() = default;

    virtual void push(char byte, std::vector<Delta>& out) = 0;
    // The turn has ended while it was reading. Returns whether only closing tags were missing.
    virtual bool close(std::vector<Delta>& out) = 0;

    [[nodiscard]] State state() const { return state_; }
    // The last bytes that it took, if they turned out to follow the call.
    [[nodiscard]] const std::string& excess() const { return excess_; }

protected:
    State state_ = State::kUnsure;
    std::string excess_;
};

// The format must outlive the reader.
std::unique_ptr<CallReader> make_call_reader(const OutputFormat& format);

}  // namespace reprise
