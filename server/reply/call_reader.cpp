#include "server/reply/call_reader.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "server/json/json.h"
#include "server/reply/tags.h"

namespace reprise {
namespace {

using Kind = Delta::Kind;

constexpr size_t kLongestName = 256;
constexpr size_t kLongestScalar = 64;

// The inside of a JSON string. It takes part of a character too.
std::string escaped(std::string_view bytes) {
    std::string text;
    for (const char byte : bytes) {
        if (static_cast<uint8_t>(byte) >= ' ' && byte != '"' && byte != '\\') {
            text += byte;
        } else {
            const std::string quoted = to_text(std::string(1, byte));
            text += quoted.substr(1, quoted.size() - 2);
        }
    }
    return text;
}

uint8_t types_of(std::string_view json) {
    switch (json[0]) {
        case '"': return kQuoted;
        case '{': return kObject;
        case '[': return kArray;
        case 't':
        case 'f': return kBoolean;
        case 'n': return kNull;
        default: return json[0] == '-' || (json[0] >= '0' && json[0] <= '9') ? kNumber : 0;
    }
}

// A parameter's text as JSON: as it stands if it spells a value of a type that the schema allows, or else as a string.
std::string typed_value(std::string_view text, uint8_t types) {
    std::string_view json = trim(text);
    // Some templates show the model scalars as Python prints them.
    json = json == "True" ? "true" : json == "False" ? "false" : json == "None" && types != 0 ? "null" : json;
    // Where a string is not allowed, a value of the wrong type is nearer the mark than its spelling.
    const int wanted = types == 0 ? ~kQuoted : (types & kString) == 0 ? ~0 : types;
    const bool fits = !json.empty() && (types_of(json) & wanted) != 0;
    const bool whole = json.find('\0') == std::string_view::npos;  // the library stops there
    return fits && whole && Json::accept(json) ? std::string(json) : '"' + escaped(text) + '"';
}

class XmlCall final : public CallReader {
public:
    explicit XmlCall(const OutputFormat& format) : format_(format) {}

    void push(char byte, std::vector<Delta>& out) override {
        switch (place_) {
            case Place::kBeforeName: return read_start(byte);
            case Place::kName: return read_name(byte);
            case Place::kAfterName: return read_first_tag(byte, out);
            case Place::kKey: return read_key(byte, out);
            case Place::kValue: return read_value(byte, out);
            case Place::kAfterFunction: return read_closer(byte);
        }
    }

    bool close(std::vector<Delta>& out) override {
        if (place_ == Place::kAfterFunction) return true;
        const std::string held = finder_.take();
        const bool whole = held.starts_with("</parameter>") || held.starts_with("</function>");
        if (place_ == Place::kValue) {
            if (!whole) add_to_value(held, out);
            end_value(out);
        }
        append(out, Kind::kArguments, "}");
        return whole;
    }

private:
    enum class Place : uint8_t { kBeforeName, kName, kAfterName, kKey, kValue, kAfterFunction };

    void read_start(char byte) {
        std::string passed;
        if (finder_.push(byte, " <function=", passed)) place_ = Place::kName;
        if (!passed.empty()) state_ = State::kNotACall;
    }

    void read_name(char byte) {
        if (byte != '>') {
            name_ += byte;
            if (name_.size() > kLongestName || byte == '<') state_ = State::kNotACall;
            return;
        }
        name_ = std::string(trim(name_));
        place_ = Place::kAfterName;
        if (!format_.tools.contains(name_)) state_ = State::kNotACall;
    }

    void read_first_tag(char byte, std::vector<Delta>& out) {
        constexpr std::array<std::string_view, 2> kTags = {" <parameter=", " </function>"};
        std::string passed;
        const auto tag = finder_.push(byte, kTags, passed);
        if (!passed.empty()) state_ = State::kNotACall;
        if (!tag || !passed.empty()) return;
        state_ = State::kReading;
        append(out, Kind::kCall, name_);
        append(out, Kind::kArguments, *tag == 0 ? "{" : "{}");
        place_ = *tag == 0 ? Place::kKey : Place::kAfterFunction;
    }

    void read_key(char byte, std::vector<Delta>& out) {
        if (byte != '>') {
            key_ += byte;
            return;
        }
        const std::string key(trim(std::exchange(key_, {})));
        const ParameterTypes& parameters = format_.tools.find(name_)->second;
        const auto declared = parameters.find(key);
        value_ = {.types = declared == parameters.end() ? uint8_t{0} : declared->second,
                  .repeated = !keys_.insert(key).second};
        if (!value_.repeated) append(out, Kind::kArguments, (keys_.size() > 1 ? ", \"" : "\"") + escaped(key) + "\": ");
        place_ = Place::kValue;
    }

    // A closing tag counts only if what follows it fits too, so that a value may mention one.
    void read_value(char byte, std::vector<Delta>& out) {
        constexpr std::array<std::string_view, 5> kEnds = {
            "</parameter> <parameter=", "</parameter> </function> <tool_call>", "</parameter> </function> </tool_call>",
            "</parameter> </tool_call>", "</function> </tool_call>"};
        if (std::exchange(value_.at_start, false) && byte == '\n') return;
        std::string passed;
        const auto end = finder_.push(byte, kEnds, passed);
        add_to_value(passed, out);
        if (!end) return;
        end_value(out);
        place_ = Place::kKey;
        if (*end == 0) return;
        append(out, Kind::kArguments, "}");
        state_ = State::kEnded;
        if (*end == 1) excess_ = kCallOpen;
    }

    // A value that can only be a string goes out as it comes, but for a newline that may belong to the closing tag.
    void add_to_value(std::string_view bytes, std::vector<Delta>& out) {
        if (value_.repeated) return;
        std::string& text = value_.text;
        text += bytes;
        const bool may_be_other = (value_.types & (kArray | kObject)) != 0 || text.size() <= kLongestScalar;
        if (!value_.streaming && (value_.types == kString || ((value_.types & kString) != 0 && !may_be_other))) {
            value_.streaming = true;
            append(out, Kind::kArguments, "\"");
        }
        if (!value_.streaming) return;
        const size_t safe = text.size() - (text.ends_with('\n') ? 1 : 0);
        append(out, Kind::kArguments, escaped(std::string_view(text).substr(0, safe)));
        text.erase(0, safe);
    }

    void end_value(std::vector<Delta>& out) {
        if (value_.repeated) return;
        if (value_.text.ends_with('\n')) value_.text.pop_back();
        append(out, Kind::kArguments, value_.streaming ? "\"" : typed_value(value_.text, value_.types));
    }

    void read_closer(char byte) {
        if (finder_.push(byte, " </tool_call>", excess_) || !excess_.empty()) state_ = State::kEnded;
        if (state_ == State::kEnded) excess_ += finder_.take();
    }

    struct Value {
        uint8_t types = 0;
        bool repeated = false;  // the first one stands, since it may have been sent
        bool at_start = true;
        bool streaming = false;
        std::string text;  // not yet sent
    };

    const OutputFormat& format_;
    Place place_ = Place::kBeforeName;
    TagFinder finder_;
    std::string name_;
    std::string key_;
    std::set<std::string> keys_;
    Value value_;
};

// Follows one JSON string, array or object to its end, and escapes the raw line breaks that models leave in strings.
class JsonValue {
public:
    // Returns the text that stands for the byte.
    std::string push(char byte) {
        if (in_string_) {
            const bool after_backslash = std::exchange(after_backslash_, !after_backslash_ && byte == '\\');
            in_string_ = after_backslash || byte != '"';
            if (static_cast<uint8_t>(byte) < ' ') return (after_backslash ? "\\" : "") + escaped({&byte, 1});
        } else if (byte == '"') {
            in_string_ = true;
        } else if (byte == '{' || byte == '[') {
            closers_ += byte == '{' ? '}' : ']';
        } else if ((byte == '}' || byte == ']') && !closers_.empty()) {
            closers_.pop_back();
        }
        return {byte};
    }

    [[nodiscard]] bool open() const { return in_string_ || !closers_.empty(); }
    [[nodiscard]] bool in_string() const { return in_string_; }

    // What it takes to end it here.
    std::string close() {
        const std::string quote = after_backslash_ ? "\\\"" : in_string_ ? "\"" : "";
        const std::string brackets(closers_.rbegin(), closers_.rend());
        *this = {};
        return quote + brackets;
    }

private:
    std::string closers_;
    bool in_string_ = false;
    bool after_backslash_ = false;
};

class JsonCall final : public CallReader {
public:
    explicit JsonCall(const OutputFormat& format) : format_(format), closer_(call_closer(format.call_form)) {}

    void push(char byte, std::vector<Delta>& out) override {
        if (ended_) return read_closer(byte);
        if (!value_.in_string() && byte == closer_[0]) {  // the model has left out a bracket
            if (state_ == State::kUnsure) return refuse();
            close(out);
            return read_closer(byte);
        }
        if (value_.open()) return read_value(byte, out);
        if (is_blank(byte)) return;
        if (!std::exchange(opened_, true)) return byte == '{' ? void() : refuse();
        if (byte == '}') return end(out);
        if (byte == '"' || byte == '{' || byte == '[') return begin_value(byte, out);
        if (byte == ',') key_.clear();
        if (byte != ',' && byte != ':' && key_.empty()) refuse();
    }

    bool close(std::vector<Delta>& out) override {
        const bool whole = !value_.open();
        if (streaming_) append(out, Kind::kArguments, value_.close());
        ended_ = true;
        return whole;
    }

private:
    void refuse() {
        if (state_ == State::kUnsure) state_ = State::kNotACall;
    }

    [[nodiscard]] bool at_arguments() const { return key_ == "arguments" || key_ == "parameters"; }

    void begin_value(char byte, std::vector<Delta>& out) {
        text_.clear();
        streaming_ = state_ == State::kUnsure && at_arguments() && byte == '{' && !name_.empty();
        if (streaming_) begin_call(out);
        read_value(byte, out);
    }

    void begin_call(std::vector<Delta>& out) {
        state_ = State::kReading;
        append(out, Kind::kCall, name_);
    }

    void read_value(char byte, std::vector<Delta>& out) {
        if (streaming_) return append(out, Kind::kArguments, value_.push(byte));
        text_ += value_.push(byte);
        if (value_.open() || state_ != State::kUnsure) return;
        const Json string = text_[0] == '"' ? Json::parse(text_, nullptr, false) : Json();
        std::string text = string.is_string() ? string.get<std::string>() : text_;
        if (key_.empty()) {
            key_ = std::move(text);
            if (key_ != "name" && key_ != "id" && key_ != "type" && !at_arguments()) refuse();
        } else if (key_ == "name") {
            name_ = std::move(text);
            if (!format_.tools.contains(name_)) refuse();
        } else if (at_arguments()) {  // before the name, or in a string
            arguments_ = std::move(text);
        }
    }

    void end(std::vector<Delta>& out) {
        ended_ = true;
        if (state_ != State::kUnsure) return;
        if (name_.empty() || !trim(arguments_).starts_with('{')) return refuse();
        begin_call(out);
        append(out, Kind::kArguments, arguments_);
    }

    void read_closer(char byte) {
        if (excess_.empty() && byte == '}') return;
        excess_ += byte;
        if (is_blank(byte) && (excess_.size() == 1 || is_blank(excess_[excess_.size() - 2]))) return;
        const std::string_view tag = std::string_view(excess_).substr(excess_.find_first_not_of(kBlanks));
        if (tag.size() < closer_.size() && closer_.starts_with(tag)) return;
        if (tag == closer_) excess_.clear();
        state_ = State::kEnded;
    }

    const OutputFormat& format_;
    std::string_view closer_;
    bool opened_ = false;
    bool ended_ = false;  // the object has, and its closing tag may follow
    bool streaming_ = false;
    JsonValue value_;
    std::string text_;  // of a value that is not streaming
    std::string key_;
    std::string name_;
    std::string arguments_ = "{}";
};

}  // namespace

std::unique_ptr<CallReader> make_call_reader(const OutputFormat& format) {
    if (format.call_form == CallForm::kXml) return std::make_unique<XmlCall>(format);
    return std::make_unique<JsonCall>(format);
}

}  // namespace reprise
