#include "server/reply/output_parser.h"

#include <catch2/catch_test_macros.hpp>
#include <nlohmann/json.hpp>
#include <random>

#include "server/json/json.h"
#include "server/reply/utf8.h"

namespace reprise {
namespace {

using Kind = Delta::Kind;
using Deltas = std::vector<Delta>;

struct Parsed {
    Deltas deltas;
    Finish reason = Finish::kEndOfTurn;

    bool operator==(const Parsed&) const = default;
};

OutputFormat format_of(CallForm form, Opening opening = Opening::kAnswer) {
    const ParameterTypes types = {{"text", kString}, {"count", kNumber},         {"flag", kBoolean},
                                  {"list", kArray},  {"maybe", kString | kNull}, {"quoted", kQuoted}};
    return {.opening = opening, .call_form = form, .tools = {{"f", types}, {"g", {}}}};
}

// With `random`, the bytes come in pieces, as tokens would bring them.
Parsed parse(const OutputFormat& format, std::string_view bytes, const std::vector<std::string>& stop = {},
             bool cut_short = false, std::mt19937* random = nullptr) {
    OutputParser parser(std::make_shared<OutputFormat>(format), stop);
    Utf8Decoder decoder;
    Parsed parsed;
    Deltas piece;
    const auto collect = [&] {
        for (const Delta& delta : std::exchange(piece, {})) {
            if (delta.text.empty() || !is_utf8(delta.text)) FAIL("a delta is empty or broken");
            append(parsed.deltas, delta.kind, delta.text);
        }
    };
    for (size_t done = 0, size = 0; done < bytes.size() && !parser.stopped(); done += size) {
        size = random != nullptr ? (*random)() % 9 : bytes.size();
        parser.push(decoder.push(bytes.substr(done, size)), piece);
        collect();
    }
    parsed.reason = parser.finish(cut_short, piece);
    collect();
    return parsed;
}

std::string xml_call(const std::string& key, const std::string& value) {
    return "<tool_call>\n<function=f>\n<parameter=" + key + ">\n" + value + "\n</parameter>\n</function>\n</tool_call>";
}

Parsed call_of_f(const std::string& arguments) {
    return {{{Kind::kCall, "f"}, {Kind::kArguments, arguments}}, Finish::kToolCalls};
}

Parsed prose(const std::string& text) {
    return {{{Kind::kText, text}}};
}

TEST_CASE("arguments take their types from the schema") {
    const std::string cases[][3] = {
        {"text", "    if x:\n        return 1\n", R"("    if x:\n        return 1\n")"},
        {"text", "42", R"("42")"},
        {"text", "", R"("")"},
        {"text", "\n\"é\\\t", R"("\n\"é\\\t")"},
        {"text", "a</parameter>\n</function> b <tool_call>", R"("a</parameter>\n</function> b <tool_call>")"},
        {"count", " 123456789012345678901234567890 ", "123456789012345678901234567890"},
        {"count", "007", R"("007")"},
        {"flag", "True", "true"},
        {"list", "[1, {\"a\": null}]", "[1, {\"a\": null}]"},
        {"list", "[1,", R"("[1,")"},
        {"maybe", "None", "null"},
        {"maybe", "12", R"("12")"},
        {"quoted", R"("a\nb")", R"("a\nb")"},
        {"undeclared", "1.5", "1.5"},
        {"undeclared", "\"None\"", R"("\"None\"")"},
    };
    for (const auto& [key, value, json] : cases) {
        CAPTURE(key, value);
        CHECK(parse(format_of(CallForm::kXml), xml_call(key, value)) == call_of_f("{\"" + key + "\": " + json + "}"));
    }
}

TEST_CASE("a model's slips within a call are forgiven") {
    for (const std::string ending :
         {"\n</parameter>\n</function>", "</parameter></tool_call>", "\n</function>\n</tool_call>", "",
          "\n</parameter>\n<parameter=text>\nb\n</parameter>\n</function>\n</tool_call>\n"}) {
        CAPTURE(ending);
        CHECK(parse(format_of(CallForm::kXml), "<tool_call><function=f><parameter=text>a" + ending) ==
              call_of_f(R"({"text": "a"})"));
    }
    for (const std::string object :
         {R"({"arguments": {"a": "}\n"}, "name": "f"}</tool_call>)",
          R"({"name": "f", "arguments": "{\"a\": \"}\\n\"}"} </tool_call>)",
          R"({"name": "f", "parameters": {"a": "}\n"}}}</tool_call>)",
          R"({"name": "f", "arguments": {"a": "}\n"</tool_call>)", "{\"name\": \"f\", \"arguments\": {\"a\": \"}\n"}) {
        CAPTURE(object);
        CHECK(parse(format_of(CallForm::kJson), "<tool_call>\n" + object) == call_of_f(R"({"a": "}\n"})"));
    }
    CHECK(parse(format_of(CallForm::kJson), R"(<tool_call>{"name": "f"}</tool_call>)") == call_of_f("{}"));
}

TEST_CASE("what is not a call to a declared tool stays prose") {
    for (const std::string text :
         {"Use <tool_call> to call. ", "<tool_call>\n<function=other>\n</function>\n</tool_call>\n",
          "<tool_call><function=f> comes first", "`<tool_call><function=f></function></tool_call>`", "a <tool_c"}) {
        CHECK(parse(format_of(CallForm::kXml), text) == prose(text));
    }
    for (const std::string text :
         {"```json\n{\"name\": \"Ann\"}\n```", "```json\n{\"name\": \"f\", \"age\": 3}\n```", "```json\n[1]```"}) {
        CHECK(parse(format_of(CallForm::kFenced), text) == prose(text));
    }
    CHECK(parse(format_of(CallForm::kXml), "<tool_call>\n" + xml_call("count", "1")).deltas.size() == 3);
}

TEST_CASE("a call within reasoning counts only if the turn does nothing else") {
    const OutputFormat format = format_of(CallForm::kXml, Opening::kInReasoning);
    const std::string thought = "Hm.\n" + xml_call("count", "1");
    const Deltas call = call_of_f(R"({"count": 1})").deltas;
    for (const std::string ending : {"", "\n</think>\n\n"}) {
        CHECK(parse(format, thought + ending) ==
              Parsed{{{Kind::kReasoning, "Hm."}, call[0], call[1]}, Finish::kToolCalls});
    }
    CHECK(parse(format, thought + " Yes.</think>").deltas ==
          Deltas{{Kind::kReasoning, thought + " Yes."}, call[0], call[1]});
    CHECK(parse(format, thought + "</think>No.") == Parsed{{{Kind::kReasoning, thought}, {Kind::kText, "No."}}});
    CHECK(parse(format, thought + "</think>" + xml_call("count", "1")).deltas ==
          Deltas{{Kind::kReasoning, thought}, call[0], call[1]});
    CHECK(parse(format, thought, {}, true) == Parsed{{{Kind::kReasoning, thought}}, Finish::kLength});
    const std::string unfinished = "<tool_call><function=f><parameter=text>a";
    CHECK(parse(format, unfinished + "</think>") == Parsed{{{Kind::kReasoning, unfinished}}});
}

TEST_CASE("stop strings see only the answer's prose") {
    const OutputFormat format = format_of(CallForm::kXml, Opening::kUndecided);
    CHECK(parse(format, "<think>\na = b\n</think>\n\n  c = d", {"="}) ==
          Parsed{{{Kind::kReasoning, "a = b"}, {Kind::kText, "  c "}}, Finish::kStopString});
    CHECK(parse(format, xml_call("text", "="), {"="}) == call_of_f(R"({"text": "="})"));
    CHECK(parse(format, "\n a <think>b</think>") == prose("\n a <think>b</think>"));
}

TEST_CASE("a call that is cut short is not made to look whole") {
    const Parsed parsed =
        parse(format_of(CallForm::kXml), "<tool_call><function=f><parameter=text>rm -r /tm", {}, true);
    CHECK(parsed == Parsed{call_of_f(R"({"text": "rm -r /tm)").deltas, Finish::kLength});
}

std::string random_text(std::mt19937& random, std::span<const std::string_view> pieces, size_t most) {
    std::string text;
    for (size_t count = random() % most; count > 0; --count) text += pieces[random() % pieces.size()];
    return text;
}

TEST_CASE("however the output is cut, streamed and whole parsing agree") {
    constexpr std::string_view kPieces[] = {"<think>",
                                            "</think>",
                                            "<tool_call>",
                                            "</tool_call>",
                                            "<tool_call>\n<function=f>\n<parameter=text>\n",
                                            "<function=g>",
                                            "</function>",
                                            "<parameter=count>",
                                            "</parameter>",
                                            "\n</parameter>\n<parameter=maybe>\n",
                                            "\n</parameter>\n</function>\n</tool_call>",
                                            "```json",
                                            "```",
                                            R"(<tool_call>{"name": "f", "arguments": {)",
                                            R"(```json{"name": "g", "arguments": {)",
                                            R"("name")",
                                            "\"f\"",
                                            "\"",
                                            "\\",
                                            "{",
                                            "}",
                                            "}}",
                                            ":",
                                            "\n",
                                            "\n\n",
                                            " ",
                                            "<",
                                            ">",
                                            "a",
                                            "1",
                                            "é",
                                            "😀",
                                            "User:",
                                            "stop"};
    std::mt19937 random(3);
    int with_calls = 0;
    for (int round = 0; round < 20000; ++round) {
        OutputFormat format = format_of(static_cast<CallForm>(random() % 4), static_cast<Opening>(random() % 3));
        format.trim_start = random() % 2 == 0;
        format.tag_unclosed = random() % 4 == 0;
        format.one_call = random() % 4 == 0;
        if (random() % 2 == 0) format.turn_ends = {"\n\nUser:"};
        const std::string text = random_text(random, kPieces, 30);
        const bool cut_short = random() % 4 == 0;
        CAPTURE(round, text);
        const Parsed whole = parse(format, text, {"stop ", "aé"}, cut_short);
        REQUIRE(parse(format, text, {"stop ", "aé"}, cut_short, &random) == whole);
        with_calls += whole.reason == Finish::kToolCalls ? 1 : 0;
        for (size_t i = 0; i < whole.deltas.size(); ++i) {
            if (whole.deltas[i].kind == Kind::kArguments) REQUIRE(whole.deltas.at(i - 1).kind == Kind::kCall);
        }
    }
    CHECK(with_calls > 1000);
}

TEST_CASE("any string survives a call, however it is cut") {
    constexpr std::string_view kPieces[] = {"\n",
                                            " ",
                                            "\t",
                                            "\r",
                                            "\"",
                                            "\\",
                                            "é",
                                            "a",
                                            "}",
                                            "<",
                                            "</think>",
                                            "</parameter>a",
                                            "<parameter=text>",
                                            "```",
                                            "<tool_call>",
                                            "null"};
    std::mt19937 random(4);
    for (int round = 0; round < 3000; ++round) {
        const std::string value = random_text(random, kPieces, 12);
        const std::string arguments = "{\"text\": " + to_text(Json(value)) + "}";
        const std::string object = R"({"name": "f", "arguments": )" + arguments + "}";
        const std::pair<CallForm, std::string> calls[] = {
            {CallForm::kXml, xml_call("text", value)},
            {CallForm::kJson, "<tool_call>\n" + object + "\n</tool_call>"},
            {CallForm::kFenced, "```json\n" + object + "\n```"}};
        const Deltas call = call_of_f(arguments).deltas;
        for (const auto& [form, text] : calls) {
            CAPTURE(text);
            REQUIRE(parse(format_of(form), "Now.\n\n" + text + "\n" + text, {}, false, &random).deltas ==
                    Deltas{{Kind::kText, "Now."}, call[0], call[1], call[0], call[1]});
        }
    }
}

}  // namespace
}  // namespace reprise
