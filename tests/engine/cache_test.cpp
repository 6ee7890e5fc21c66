#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "engine/cache/heap_bytes.h"
#include "tests/engine/rig.h"

namespace reprise::testing {
namespace {

struct Words {
    Tokens operator()(int count) { return random_tokens(random, count); }
    std::mt19937_64 random{1};
};

EngineOptions with_cache(size_t bytes, int slots = 16) {
    EngineOptions options = plain_options();
    options.cache_ram = bytes;
    options.slots = slots;
    return options;
}

int cached(Rig& rig, Tokens prompt) {
    return rig.run(make_request(std::move(prompt), 1))->cached;
}

// The most matching tokens that an edit may read again, if it keeps `kept` tokens of `length`.
int allowance(int kept, int length) {
    return std::max(kGridTokens - 1, (length - kept) / 8);
}

// The most that an edit anywhere in `text` would read again, over its allowance. It changes nothing in the cache.
double worst_edit(const Rig& rig, const Tokens& text) {
    std::vector<int> states = {0, static_cast<int>(text.size())};
    for (const PrefixNode* node : rig.scheduler.cache().tree().candidates()) {
        bool is_in_text = node->state && node->end() <= std::ssize(text);
        for (const PrefixNode* run = node; is_in_text && run != nullptr; run = run->parent) {
            is_in_text = std::equal(run->tokens.begin(), run->tokens.end(), text.begin() + run->start);
        }
        if (is_in_text) states.push_back(node->end());
    }
    std::ranges::sort(states);
    double worst = 0;
    for (size_t i = 1; i < states.size(); ++i) {
        const int kept = states[i] - 1;
        worst = std::max(worst, static_cast<double>(kept - states[i - 1]) / allowance(kept, states.back()));
    }
    return worst;
}

// A conversation under a template that opens each reply with a think block, and drops the blocks from history.
class Chat {
public:
    Chat(Words& words, Tokens system, bool thinking)
        : words_(words), history_(std::move(system)), thinking_(thinking) {}

    std::shared_ptr<Client> ask(Rig& rig, int question_tokens) {
        boundaries_.push_back(static_cast<int>(history_.size()));
        history_ = history_ + words_(question_tokens);
        boundaries_.push_back(static_cast<int>(history_.size()));
        history_ = history_ + Tokens{1, 2, 3};  // the assistant's header
        answer_start = static_cast<int>(history_.size());
        GenerationRequest request = make_request(history_ + (thinking_ ? Tokens{4, 5} : Tokens{4, 6, 7, 6}), 120);
        request.boundaries = boundaries_;
        std::shared_ptr<Client> client = rig.run(request);
        const Tokens text = client->text();
        history_.insert(history_.end(), text.end() - (thinking_ ? 40 : 120), text.end());
        return client;
    }

    int answer_start = 0;

private:
    Words& words_;
    Tokens history_;
    bool thinking_;
    std::vector<int> boundaries_;
};

TEST_CASE("Follow-ups are cheap even when the template drops old think blocks") {
    Words words;
    Rig rig(kQwen800M, plain_options());
    Chat chat(words, words(8000), GENERATE(true, false));
    chat.ask(rig, 50);
    const int first_answer = chat.answer_start;
    CHECK(chat.ask(rig, 50)->cached >= first_answer);
}

TEST_CASE("An identical prompt runs only its last token, and writes no state") {
    Words words;
    Rig rig(GENERATE(kQwen800M, kSmallTransformer, kSmallRecurrent), plain_options());
    const Tokens prompt = words(GENERATE(2, 17, 33, 64, 65, 513, 520, 2048));
    cached(rig, prompt);
    const int64_t rows = rig.backend.rows;
    const int64_t writes = rig.backend.state_writes;
    CHECK(cached(rig, prompt) == std::ssize(prompt) - 1);
    CHECK(rig.backend.rows == rows + 1);
    CHECK(rig.backend.state_writes == writes);
}

TEST_CASE("The last 16 positions of a prompt and of a reply resume exactly") {
    Words words;
    EngineOptions options = plain_options();
    options.draft = GENERATE(DraftMode::kOff, DraftMode::kNgram);
    const int reply = GENERATE(1, 3, 18, 33, 50, 200);
    Rig rig(kQwen800M, options);
    const Tokens text = rig.run(make_request(words(700), reply, kMixed))->text();
    // The last token of a reply never goes through the model.
    Token edit = kVocabulary;
    for (const int end : {700, 700 + reply - 1}) {
        for (int kept = end; kept >= end - kTailTokens; --kept) {
            CHECK(cached(rig, splice(text, kept, {++edit, 1})) == kept);
        }
    }
}

TEST_CASE("An edit in a prompt or reply reads under 128 tokens again, or an eighth of its distance from the end") {
    Words words;
    EngineOptions options = plain_options();
    options.draft = DraftMode::kNgram;
    for (int kept = 1; kept < 2700; kept += 61) {
        Rig rig(kQwen800M, options);
        GenerationRequest request = make_request(words(2048), 700, kMixed);
        request.boundaries = {5, 9, 140, 141, 700, 1000, 1005, 2020, 2040};
        const Tokens text = rig.run(request)->text();
        CHECK(kept - cached(rig, splice(text, kept, {kVocabulary})) <= allowance(kept, 2048));
    }
}

TEST_CASE("The latest prompt has its whole grid, however long it is and whatever came before") {
    Words words;
    Rig rig(kQwen800M, with_cache(8 * kGiB));
    for (const int length : {13000, 130, 777, 1153, 1300, 2048, 100000, 5000, 13000}) {
        const Tokens prompt = words(length);
        cached(rig, prompt);
        CHECK(worst_edit(rig, prompt) <= 1);
        rig.run(make_request(words(600), 20));  // such as a title for the chat
        CHECK(worst_edit(rig, prompt) <= 1);
    }
}

TEST_CASE("A prompt keeps its whole grid while other requests come and go during its reply") {
    Words words;
    Rig rig(kQwen800M, with_cache(5 * kGiB));
    const Tokens prompt = words(13000);
    const auto client = rig.submit(make_request(prompt, 120));
    while (client->choices.empty()) rig.step();
    while (!client->finish) {
        const auto other = rig.submit(make_request(words(600), 1));
        while (!other->finish) rig.step();
    }
    CHECK(worst_edit(rig, client->text()) <= 1);
}

TEST_CASE("A reply that had no tail resumes near its end, however many requests came since") {
    Words words;
    Rig rig(kQwen800M, with_cache(5 * kGiB));
    Clients clients;
    for (int i = 0; i < 8; ++i) clients.push_back(rig.submit(make_request(words(200), 700)));
    rig.drain();
    for (int i = 0; i < 10; ++i) cached(rig, words(2000));
    for (const auto& client : clients)
        CHECK(890 - cached(rig, splice(client->text(), 890, {kVocabulary})) < kGridTokens + kMaxLog);
}

TEST_CASE("A reply has a tail even if a record is nearly as large as a state, as in RWKV-4") {
    Words words;
    Rig rig({.state = 5 * kMiB, .record = 4 * kMiB}, with_cache(2 * kGiB));
    const Tokens text = rig.run(make_request(words(200), 300))->text();
    CHECK(cached(rig, splice(text, 486, {kVocabulary})) == 486);
}

TEST_CASE("The grid of a growing conversation thins behind it") {
    Words words;
    Rig rig(kQwen800M, plain_options());
    Tokens text;
    for (int turn = 0; turn < 4; ++turn) {
        text = rig.run(make_request(text + words(2000), 2000))->text();
        CHECK(worst_edit(rig, text) <= 1);
    }
    CHECK(rig.backend.resident_buffers(Pool::kState) < text.size() / kGridTokens / 2);
}

TEST_CASE("A prompt of 13,000 tokens takes at most 800 MiB more than with no cache") {
    const auto resident = [](size_t budget) {
        Words words;
        Rig rig(kQwen800M, with_cache(budget));
        for (const int length : {64, 13000}) {
            rig.step();
            rig.run(make_request(words(length), 64));
        }
        rig.step();
        return rig.backend.resident_bytes();
    };
    const size_t budget = GENERATE(2, 5, 8) * kGiB;
    CHECK(resident(budget) <= resident(0) + 800 * kMiB);
}

TEST_CASE("Old prompts keep their ends, their boundaries and a coarse grid, and give up the rest to new ones") {
    Words words;
    Rig rig(kQwen800M, with_cache(8 * kGiB));
    std::vector<Tokens> prompts;
    for (int i = 0; i < 12; ++i) {
        GenerationRequest request = make_request(prompts.emplace_back(words(9000)), 1);
        request.boundaries = {700};
        rig.run(request);
    }
    // Each has a boundary, an end and four states of the coarse grid. Whole grids would take 12 * 28.
    CHECK(rig.backend.resident_buffers(Pool::kState) <= 12 * 6 + 45);
    for (const Tokens& prompt : prompts) {
        CHECK(cached(rig, prompt) == 8999);
        CHECK(cached(rig, splice(prompt, 700, {kVocabulary})) == 700);
        CHECK(cached(rig, splice(prompt, 8000, {kVocabulary})) > 8000 - 4096);
    }
}

TEST_CASE("A state of the grid at which prompts part is kept") {
    Words words;
    Rig rig(kQwen800M, plain_options());
    const Tokens system = words(3 * kGridTokens + 5);
    for (Token question = 0; question < 2; ++question)
        cached(rig, system + Tokens{kVocabulary + question} + words(400));
    for (int i = 0; i < 10; ++i) cached(rig, words(2000));
    CHECK(cached(rig, system + words(400)) == 3 * kGridTokens);
}

TEST_CASE("A fresh server's first requests write no fresh memory, even with no pause between them") {
    Words words;
    Rig rig(kQwen800M, with_cache(5 * kGiB));
    rig.step();
    for (const int length : {40, 40, 40, 512, 512, 512, 777, 777, 777}) cached(rig, words(length));
    CHECK(rig.backend.fresh_bytes == 0);
}

TEST_CASE("Short conversations use each other's memory, and the latest still resume") {
    Words words;
    Rig rig(kQwen800M, with_cache(5 * kGiB));
    const auto [streams, prompt, reply] = GENERATE(table<int, int, int>({{16, 4, 64}, {1, 30, 1}, {1, 40, 1}}));
    CAPTURE(streams, prompt);
    Tokens last;
    const auto run = [&](int requests) {
        for (int i = 0; i < requests; i += streams) {
            Clients clients;
            while (std::ssize(clients) < streams) clients.push_back(rig.submit(make_request(words(prompt), reply)));
            rig.drain();
            last = clients.back()->text();
        }
        return rig.backend.fresh_bytes;
    };
    const size_t settled = run(48);
    CHECK(run(160) < settled + kQwen800M.state);
    CHECK(cached(rig, last) == std::ssize(last) - 1);
}

TEST_CASE("An idle server gives back its spare memory, and keeps its conversations") {
    Words words;
    const size_t budget = GENERATE(0, 4) * kGiB;
    Rig rig(kQwen800M, with_cache(budget));
    const Tokens prompt = words(500);
    for (int i = 0; i < 16; ++i) rig.submit(make_request(i == 0 ? prompt : words(500), 200));
    rig.drain();
    const auto spare = [&] { return rig.backend.resident_bytes() - rig.scheduler.cache().allocator().cached_bytes(); };
    const Notifier& notifier = rig.inbox->notifier();
    CHECK_FALSE(rig.step());
    REQUIRE(notifier.alarm() == rig.backend.now + kIdleTime);
    CHECK(spare() > 64 * kMiB);
    rig.backend.now = notifier.alarm();
    CHECK_FALSE(rig.step());
    CHECK(spare() <= 64 * kMiB);
    CHECK(notifier.alarm() == kNever);
    CHECK(cached(rig, prompt) == (budget > 0 ? 499 : 0));
}

TEST_CASE("A server that is never asked anything gives back what it had prepared") {
    Rig rig(kQwen800M, plain_options());
    rig.step();
    CHECK(rig.backend.resident_bytes() > 400 * kMiB);
    rig.backend.now = rig.inbox->notifier().alarm();
    rig.step();
    CHECK(rig.backend.resident_bytes() <= 64 * kMiB);
}

TEST_CASE("A model with no state resumes at any token") {
    Words words;
    Rig rig(kSmallTransformer, plain_options());
    const Tokens text = rig.run(make_request(words(300), 100))->text();
    for (int kept = 1; kept < 400; kept += 7) CHECK(cached(rig, splice(text, kept, {kVocabulary})) == kept);
}

TEST_CASE("Checkpoints split no step, and are few even among many short messages") {
    Words words;
    Rig rig(kQwen800M, plain_options());
    GenerationRequest request = make_request(words(4096), 1);
    const int message = GENERATE(5, 4096);
    for (int at = message; at < 4096; at += message) request.boundaries.push_back(at);
    rig.run(request);
    CHECK(rig.backend.steps == 4096 / 512);
    CHECK(rig.backend.state_writes <= (message == 5 ? 4096 / 48 : 4096 / 128 + 3));
}

TEST_CASE("Small drift costs at most the turn in which it lies") {
    Words words;
    Rig rig(kQwen800M, plain_options());
    Tokens text = rig.run(make_request(words(1000), 90))->text();
    text[1030] = kVocabulary;
    text.erase(text.begin() + 1031);
    CHECK(cached(rig, text + words(20)) >= 1000);
}

TEST_CASE("In a small cache the grid thins, and edits in mid-history still resume nearby") {
    Words words;
    // Room for the three chats' keys and values, and for 46 of their 768 states.
    Rig rig(kQwen800M, with_cache(2 * kGiB));
    const std::vector<Tokens> chats = {words(32768), words(32768), words(32768)};
    for (const Tokens& chat : chats) cached(rig, chat);
    CHECK(cached(rig, splice(chats[0], 8192, words(32))) >= 8192 - 32768 / 8);
    for (const Tokens& chat : chats) CHECK(cached(rig, chat + words(8)) >= 32768 - kTailTokens);
}

TEST_CASE("A cache that is full of old requests gives a new prompt its whole grid") {
    Words words;
    Rig rig(kQwen800M, with_cache(2 * kGiB));
    for (int i = 0; i < 100; ++i) rig.run(make_request(words(4), 48));
    for (int i = 0; i < 3; ++i) rig.run(make_request(words(4096), 64));
    for (const int kept : {2046, 2046, 2046, 1900, 1900, 1900, 1100, 1100, 1100}) {
        const Tokens first = words(2048);
        rig.run(make_request(first, 8));
        CHECK(kept - cached(rig, splice(first, kept, {kVocabulary}) + words(31)) < (kept == 2046 ? 1 : kGridTokens));
    }
}

TEST_CASE("A short shared system prompt is reused") {
    Words words;
    Rig rig(kQwen800M, plain_options());
    const Tokens system = words(480);
    const bool marked = GENERATE(true, false);
    for (Token question = 0; question < 3; ++question) {
        GenerationRequest request = make_request(system + Tokens{kVocabulary + question} + words(60), 10);
        if (marked) request.boundaries = {480};
        // Unmarked, the place where prompts part is learnt from the second.
        const int expected = question == 0 ? 0 : marked || question == 2 ? 480 : 384;
        CHECK(rig.run(request)->cached == expected);
    }
}

TEST_CASE("Requests that arrive together prefill their common prefix once") {
    Words words;
    Rig rig(GENERATE(kQwen800M, kSmallTransformer), plain_options());
    const Tokens system = words(GENERATE(100, 1500));
    const int own = GENERATE(0, 5, 200);
    for (Token i = 0; i < 8; ++i) {
        rig.submit(make_request(own == 0 ? system : system + Tokens{kVocabulary + i} + words(own - 1), 1));
    }
    rig.drain();
    CHECK(rig.backend.rows == std::ssize(system) + (own == 0 ? 7 : 8 * own));
}

TEST_CASE("Side requests do no harm") {
    Words words;
    Rig rig(kQwen800M, with_cache(512 * kMiB, 1));
    const Tokens chat = rig.run(make_request(words(20000), 30))->text() + words(40);
    const auto aborted = rig.submit(make_request(chat, 1000));
    while (aborted->choices.size() < 50) rig.step();
    aborted->generation.reset();
    for (int i = 0; i < 10; ++i) rig.run(make_request(words(600), 20));
    CHECK(cached(rig, chat) >= std::ssize(chat) - 40 - 30 - kTailTokens);
}

TEST_CASE("Leaving stops a prompt within a step, and a retry resumes from what was done") {
    Words words;
    Rig rig(GENERATE(kQwen800M, kSmallTransformer), plain_options(), 500);
    const Tokens prompt = words(50000);
    const auto client = rig.submit(make_request(prompt, 10));
    for (int i = 0; i < 3; ++i) rig.step();
    client->generation.reset();
    CHECK_FALSE(rig.step());
    CHECK(cached(rig, splice(prompt, 2000, {})) == 1500);
}

// The rig checks the budget after every step.
TEST_CASE("Four chats of 40 turns stay within 1 GiB, and each turn resumes near the last") {
    Words words;
    Rig rig(kQwen800M, with_cache(kGiB));
    const Tokens system = words(2000);
    std::vector<Chat> chats(4, Chat(words, system, true));
    int most_lost = 0;
    for (int turn = 0; turn < 40; ++turn) {
        for (Chat& chat : chats) {
            const int reusable = chat.answer_start;
            most_lost = std::max(most_lost, reusable - chat.ask(rig, 200)->cached);
            if (turn % 4 == 0) rig.run(make_request(words(300), 10));
        }
    }
    CHECK(most_lost <= kTailTokens);
    CHECK(rig.scheduler.cache().allocator().cached_bytes() > kGiB * 9 / 10);
}

TEST_CASE("The tree's tokens are bounded even if they take no pages, and the oldest conversations go first") {
    FakeBackend backend(kSmallRecurrent);
    Cache cache(backend, 64 * kMiB, 64 * kMiB);
    std::vector<Tokens> texts;
    for (int i = 0; i < 12; ++i) {
        const Tokens& text = texts.emplace_back(splice({kVocabulary + i}, 1 << 19, {}));
        for (const int position : {1 << 19, 1000}) {
            cache.store({"salt", text}, {}, {position, cache.take(Pool::kState)}, CheckpointKind::kPromptEnd);
        }
        cache.count_request();
        CHECK(cache.trim());
        CHECK(cache.tree().heap_bytes() <= most_tree_bytes(kSmallRecurrent, 64 * kMiB));
    }
    for (int i = 0; i < 12; ++i) CHECK(cache.find({"salt", texts[i]}).matched / (1 << 19) == (i < 7 ? 0 : 1));
    CHECK(cache.tree().heap_bytes() > 5 * sizeof(Token) << 19);
}

TEST_CASE("A tree that has been emptied counts no memory") {
    Words words;
    FakeBackend backend(kSmallTransformer);
    BufferAllocator allocator(backend, kMiB, kMiB);
    const std::vector<Buffer> pages(10, allocator.take(Pool::kPage, Use::kRunning));
    PrefixTree tree(false);
    Tokens text = words(300);
    for (int i = 0; i < 50; ++i) {
        text = splice(text, words.random() % 300, words(300));
        tree.insert({i % 2 == 0 ? "" : "a tenant", text}, pages, {300}, CheckpointKind::kPromptEnd, i);
    }
    CHECK(tree.heap_bytes() > 50 * sizeof(PrefixNode));
    while (!tree.candidates().empty()) tree.evict(*tree.candidates().front());
    CHECK(tree.heap_bytes() == 0);
}

TEST_CASE("Tenants share nothing") {
    Words words;
    Rig rig(kQwen800M, plain_options());
    GenerationRequest request = make_request(words(600), 5);
    const auto first = rig.submit(request);
    request.cache_salt = "another tenant";
    CHECK(rig.run(request)->cached == 0);
    CHECK(first->cached == 0);
    CHECK(rig.run(request)->cached == 599);
}

TEST_CASE("With no cache, one slot takes one state, a few records and the pages in use") {
    Words words;
    Rig rig(kQwen800M, with_cache(0, 1));
    const Tokens prompt = words(1000);
    for (int i = 0; i < 3; ++i) {
        CHECK(rig.run(make_request(prompt, 100))->cached == 0);
        CHECK(rig.backend.resident_buffers(Pool::kState) == 1);
        CHECK(rig.backend.resident_buffers(Pool::kRecord) < kStateWriteInterval);
        CHECK(std::cmp_equal(rig.backend.resident_buffers(Pool::kPage), pages_for(1099)));
    }
}

TEST_CASE("Freed buffers are given back once another pool needs the cache's room") {
    Words words;
    Rig rig(kQwen800M, with_cache(256 * kMiB, 1));
    for (int i = 0; i < 60; ++i) cached(rig, words(16));
    for (int i = 0; i < 30; ++i) cached(rig, words(1000));
    const size_t running = 2 * kQwen800M.state + kTailTokens * kQwen800M.record + pages_for(1000) * kQwen800M.page;
    CHECK(rig.backend.resident_bytes() <= 256 * kMiB + running);
}

}  // namespace
}  // namespace reprise::testing
