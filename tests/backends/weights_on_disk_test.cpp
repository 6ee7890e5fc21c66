// Experts that are mapped from a repacked copy, and the folder of such copies.
#include "backends/cpu/weights_on_disk.h"

#include <sys/resource.h>

#include <atomic>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <csignal>
#include <fstream>
#include <future>

#include "backends/cpu/cpu_backend.h"
#include "backends/cpu/kernels/matmul.h"
#include "backends/cpu/mapped_matrix.h"
#include "backends/cpu/weights.h"
#include "backends/split/split_backend.h"
#include "tests/backends/devices.h"
#include "tests/backends/reader.h"

namespace reprise::test {
namespace {

namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;

struct Copies {
    // The system's temporary folder may be in memory, where a copy is refused.
    fs::path root = fs::current_path() / ("weights-" + std::to_string(std::random_device()()));
    std::atomic<int> writes = 0;
    std::atomic<int> source_reads = 0;
    std::vector<Matrix> sources;
    WeightsOnDisk disk{.matrices = {"up", "down"}, .folder = root / "copies", .model = model("first")};

    Copies() {
        Random random(1);
        sources = {random_matrix(random, info_of(WeightType::kQ4_K), 4101, 512, false),  // three pieces
                   random_matrix(random, info_of(WeightType::kQ8_0), 64, 64, false),
                   random_matrix(random, info_of(WeightType::kQ6_K), 96, 256, false)};
        sources[0].name = "up";
        sources[2].name = "down";
        sources[0].read_rows = [this, read = sources[0].read_rows](int first, std::span<std::byte> out) {
            ++source_reads;
            read(first, out);
        };
        disk.report = [this](const std::string& line) { writes += line.starts_with("Writing") ? 1 : 0; };
    }
    ~Copies() { fs::remove_all(root); }

    [[nodiscard]] fs::path model(const std::string& name) const {
        fs::create_directories(root);
        std::ofstream(root / name) << name;
        return root / name;
    }

    [[nodiscard]] cpu::Weights load() const {
        ThreadPool threads(2);
        return {sources, threads, disk};
    }

    [[nodiscard]] bool is_right(const cpu::Weights& mapped) const {
        ThreadPool threads(1);
        const cpu::Weights resident(sources, threads);
        bool right = true;
        for (size_t i = 0; i < sources.size(); ++i) {
            right &= mapped[i].mapped == disk.matrices.contains(sources[i].name) &&
                     std::memcmp(mapped[i].data, resident[i].data, resident[i].bytes()) == 0;
        }
        return right;
    }

    [[nodiscard]] std::vector<fs::path> files(const std::string& stem) const {
        std::vector<fs::path> found;
        for (const auto& entry : fs::recursive_directory_iterator(disk.folder)) {
            if (entry.path().stem() == stem) found.push_back(entry.path());
        }
        return found;
    }

    // Spares the first and the last panel, which a start compares.
    void damage(const std::string& matrix, size_t panel_bytes) const {
        const fs::path path = files(matrix).at(0);
        const std::string junk(fs::file_size(path) - 2 * panel_bytes, 1);
        std::fstream(path, std::ios::in | std::ios::out).seekp(static_cast<std::streamoff>(panel_bytes)) << junk;
        // The file system's clock may not have moved since the last write.
        fs::last_write_time(path, fs::last_write_time(path) + std::chrono::seconds(1));
    }

    void damage_experts(const Program& program) const {
        for (const Matrix& matrix : program.matrices) {
            if (!disk.matrices.contains(matrix.name)) continue;
            damage(matrix.name, cpu::PackedMatrix(matrix, cpu::panel_rows()).panel_bytes);
        }
    }
};

void use(const cpu::Weights& weights) {
    ThreadPool threads(2);
    cpu::MappedMatrix& matrix = *weights.mapped(0);
    matrix.check(matrix.whole(), threads);
    matrix.confirm(matrix.whole(), threads);
}

}  // namespace

TEST_CASE_METHOD(Copies, "mapped experts give the same bits as resident ones, even if their copy is damaged") {
    for (unsigned seed = 0; seed < 2; ++seed) {
        Random random(seed);
        Program program = RandomProgram(seed, true, Layers::kExperts).program;
        for (size_t i = 0; i < program.matrices.size(); ++i) program.matrices[i].name = std::to_string(i);
        disk.matrices = routed_experts(program);
        REQUIRE(disk.matrices.size() == 3);
        const std::vector<Token> tokens = random_tokens(random);
        const auto logprobs = [&](const WeightsOnDisk& where) {
            Reader reader{0, tokens};
            const auto backend = with_pools(make_cpu_backend(program, 2, where));
            for (const int rows : {40, 1, 1}) reader.advance(*backend, rows);
            std::vector<float> values;
            values.reserve(reader.choices.size());
            for (const TokenChoice& choice : reader.choices) values.push_back(choice.logprob);
            return values;
        };
        for_each_instruction_set([&] {
            CHECK(logprobs(disk) == logprobs({}));
            size_t written = 0;
            for (const std::string& name : disk.matrices) written += fs::file_size(files(name).back());
            CHECK(disk_bytes(program, disk).copy == written);
            CHECK(disk_bytes(program, disk).least_cache == written);
            CHECK(cpu_backend_bytes(program, 2, disk) == cpu_backend_bytes(program, 2) - written);
            damage_experts(program);
            CHECK(logprobs(disk) == logprobs({}));
            fs::remove_all(disk.folder);
        });
    }
}

TEST_CASE_METHOD(Copies, "a split runs and streams mapped experts as it does resident ones", "[.gpu]") {
    Program program = RandomProgram(0, true, Layers::kStack).program;
    for (size_t i = 0; i < program.matrices.size(); ++i) program.matrices[i].name = std::to_string(i);
    disk.matrices = routed_experts(program);
    const auto choices = [&](const WeightsOnDisk& where) {
        std::string last_line;
        const Offload offload{.expert_layers = kStackLayers, .streams_weights = true};
        const auto backend = with_pools(make_split_backend(program, offload, gpu_device(), {.threads = 2}, where,
                                                           [&](const std::string& line) { last_line = line; }));
        Random random(1);
        Reader reader{0, random_tokens(random)};
        for (const int rows : {70, 1}) reader.advance(*backend, rows);
        REQUIRE(last_line.starts_with("A long step has streamed"));
        return reader.choices;
    };
    const auto expected = choices({});
    CHECK((choices(disk) == expected));
    damage_experts(program);
    CHECK((choices(disk) == expected));
    CHECK(writes == 1);
}

TEST_CASE_METHOD(Copies, "a copy is written once, even by starts at the same time") {
    auto other = std::async(std::launch::async, [&] { return load(); });
    CHECK(is_right(load()));
    CHECK(is_right(other.get()));
    CHECK(is_right(load()));
    disk.matrices = {"down"};
    CHECK(is_right(load()));
    CHECK(writes == 1);
}

TEST_CASE_METHOD(Copies, "a copy that cannot be trusted is written again") {
    std::ignore = load();
    const fs::path file = files("up").at(0);
    const size_t size = fs::file_size(file);
    SECTION("cut short") {
        fs::resize_file(file, size - 1);
    }
    SECTION("of the right size, but with its end never written") {
        fs::resize_file(file, size / 2);
        fs::resize_file(file, size);
    }
    SECTION("left by a process that was killed") {
        fs::resize_file(file, 2 * size);
        fs::rename(file, file.parent_path() / "unfinished");
    }
    SECTION("of other weights in a file that looks unchanged") {
        Random random(2);
        sources[0].read_rows = random_matrix(random, info_of(WeightType::kQ4_K), 4101, 512, false).read_rows;
    }
    SECTION("of a file that has changed") {
        disk.stamp = "later";
    }
    CHECK(is_right(load()));
    CHECK(is_right(load()));
    CHECK(writes == 2);
    CHECK(files("up").size() == 1);
    CHECK(files("unfinished").empty());
}

TEST_CASE_METHOD(Copies, "a sound copy is checked without the model, and so is an older one after its first use") {
    std::ignore = load();
    const bool has_checksums = GENERATE(true, false);
    if (!has_checksums) fs::remove(files("up.Q4_K").at(0));
    for (int start = 0; start < 2; ++start) {
        const cpu::Weights weights = load();
        source_reads = 0;
        use(weights);
        CHECK((source_reads > 0) == (start == 0 && !has_checksums));
    }
    CHECK(writes == 1);
}

TEST_CASE_METHOD(Copies, "a panel is checked once, and only if it is used") {
    const cpu::Weights weights = load();
    ThreadPool threads(1);
    const std::array runs{cpu::PanelRun{3, 2}};
    source_reads = 0;
    for (int step = 0; step < 3; ++step) {
        fs::resize_file(files("up.Q4_K").at(0), 0);  // so that each check reads the model
        weights.mapped(0)->check(runs, threads);
        weights.mapped(0)->confirm(runs, threads);
    }
    CHECK(source_reads == 1);
}

TEST_CASE_METHOD(Copies, "damage is mended from the model, for all who share the copy") {
    const cpu::Weights first = load();
    const cpu::Weights second = load();
    if (GENERATE(true, false)) use(first);
    const fs::path file = files("up").at(0);
    SECTION("in the middle") {
        damage("up", first[0].panel_bytes);
    }
    SECTION("in the checksums too") {
        damage("up", first[0].panel_bytes);
        damage("up.Q4_K", 0);
    }
    SECTION("cut short") {
        fs::resize_file(file, 10000);
        fs::last_write_time(file, fs::last_write_time(file) + std::chrono::seconds(1));
    }
    SECTION("and then deleted") {
        damage("up", first[0].panel_bytes);
        fs::remove_all(disk.folder);
    }
    auto other = std::async(std::launch::async, [&] { use(second); });
    use(first);
    other.get();
    CHECK(is_right(first));
    CHECK(is_right(second));
}

TEST_CASE_METHOD(Copies, "damage during a step fails that step, and not the next") {
    const cpu::Weights weights = load();
    cpu::MappedMatrix& matrix = *weights.mapped(0);
    ThreadPool threads(1);
    matrix.check(matrix.whole(), threads);
    if (GENERATE(true, false)) {
        fs::resize_file(files("up").at(0), 0);
    } else {
        damage("up", weights[0].panel_bytes);
    }
    CHECK_FALSE(is_right(weights));  // with no SIGBUS
    CHECK_THROWS_WITH(matrix.confirm(matrix.whole(), threads), ContainsSubstring("cannot be trusted"));
    use(weights);
    CHECK(is_right(weights));
}

TEST_CASE_METHOD(Copies, "damage is not mended from a model that has changed") {
    disk.is_model_unchanged = [] { return false; };
    const cpu::Weights weights = load();
    use(weights);
    damage("up", weights[0].panel_bytes);
    for (int step = 0; step < 2; ++step) CHECK_THROWS_WITH(use(weights), ContainsSubstring("model's file has changed"));
}

TEST_CASE_METHOD(Copies, "stale copies are removed, but none in use and nothing else") {
    const fs::path first = disk.model;
    std::optional running = load();
    const fs::path label = files("model").at(0);
    fs::create_directories(disk.folder / "mine");
    std::ofstream(disk.folder / "mine/model") << "/gone";
    disk.model = model("second");
    size_t kept = 1;
    SECTION("its model is gone") {
        fs::remove(first);
    }
    SECTION("it was last used long ago") {
        fs::last_write_time(label, fs::last_write_time(label) - std::chrono::days(31));
    }
    SECTION("it is still wanted") {
        kept = 2;
    }
    std::ignore = load();
    CHECK(files("up").size() == 2);
    running.reset();
    std::ignore = load();
    CHECK(files("up").size() == kept);
    CHECK(fs::exists(disk.folder / "mine/model"));
}

TEST_CASE_METHOD(Copies, "a folder that cannot take the copy is refused, and keeps what it had") {
    std::ignore = load();
    disk.model = model("second");
    SECTION("the disk is too small") {
        sources[0].rows = 1 << 30;
        sources[0].cols = 1 << 24;
        CHECK_THROWS_WITH(load(), ContainsSubstring("the disk has room for") && ContainsSubstring("--weights-dir"));
    }
    SECTION("a write fails halfway") {
        std::ranges::reverse(sources);
        rlimit before{};
        getrlimit(RLIMIT_FSIZE, &before);
        const rlimit small{1 << 19, before.rlim_max};
        const auto handler = std::signal(SIGXFSZ, SIG_IGN);
        setrlimit(RLIMIT_FSIZE, &small);
        std::future<cpu::Weights> attempt = std::async(std::launch::async, [&] { return load(); });
        attempt.wait();
        setrlimit(RLIMIT_FSIZE, &before);
        std::signal(SIGXFSZ, handler);
        CHECK_THROWS_WITH(attempt.get(), ContainsSubstring(disk.folder.string() + ": File too large"));
    }
    SECTION("it is a file") {
        const fs::path folder = std::exchange(disk.folder, disk.model);
        CHECK_THROWS_WITH(load(), ContainsSubstring("cannot be kept in " + disk.model.string()));
        disk.folder = folder;
    }
    CHECK(files("up").size() == 1);
    CHECK(files("down").size() == 1);
    CHECK(files("unfinished").empty());
}

}  // namespace reprise::test
