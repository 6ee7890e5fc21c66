#include "backends/cpu/kernels/experts.h"

#include <algorithm>
#include <limits>
#include <span>
#include <vector>

#include "backends/cpu/mapped_matrix.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/experts.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/kernels/panel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {
namespace {

struct Choice {
    int expert;
    float share;
    int seat;
};

// A row's place among those of one expert.
struct Seat {
    int row;
    float share;
};

// A NaN score takes the first place, and so reaches every share.
void route(const float* scores, int count, std::span<Choice> choices) {
    std::ranges::fill(choices, Choice{-1, -std::numeric_limits<float>::infinity()});
    for (int expert = 0; expert < count; ++expert) {
        const auto beats = [score = scores[expert]](const Choice& other) {
            return other.expert < 0 || score > other.share || std::isnan(score);
        };
        if (!beats(choices.back())) continue;
        size_t rank = choices.size() - 1;
        for (; rank > 0 && beats(choices[rank - 1]); --rank) choices[rank] = choices[rank - 1];
        choices[rank] = {expert, scores[expert]};
    }
    const float top = choices[0].share;
    float mass = 0;
    for (Choice& choice : choices) mass += choice.share = std::exp(choice.share - top);
    for (Choice& choice : choices) choice.share /= mass;
}

class Pass {
public:
    Pass(const Experts& job, Workers& workers)
        : job_(job),
          workers_(workers),
          shared_(workers.shared_scratch()),
          used_(job.op->used),
          choices_(shared_.take<Choice>(job.rows * used_)) {}

    void run() {
        workers_.for_each_row(
            job_.rows, [&](int row, int /*thread*/) HWY_ATTR { route(job_.scores[row], job_.count, choices_of(row)); });
        seat_rows();
        for_each_mapped(&MappedMatrix::fetch);
        for_each_mapped(&MappedMatrix::check);
        const size_t stride = Rows::stride_for(job_.down->cols);
        const Rows inner{shared_.take<float>(seat_count_ * stride), stride};
        go_up(inner);
        go_down(inner);
        for_each_mapped(&MappedMatrix::confirm);
    }

private:
    [[nodiscard]] std::span<Choice> choices_of(int row) const { return {choices_ + row * used_, used_}; }
    [[nodiscard]] Seating seating() const { return {groups_, job_.count, seat_count_}; }

    void seat_rows() {
        const std::span all(choices_, job_.rows * used_);
        auto* next_seat = shared_.take<int>(job_.count);
        std::fill_n(next_seat, job_.count, 0);
        for (const Choice& choice : all) ++next_seat[choice.expert];
        auto* groups = shared_.take<RowGroup>(job_.count);
        size_t active = 0;
        for (int expert = 0; expert < job_.count; ++expert) {
            const int rows = std::exchange(next_seat[expert], seat_count_);
            if (rows > 0) groups[active++] = {expert, seat_count_, rows};
            seat_count_ += rows;
        }
        groups_ = {groups, active};
        seats_ = shared_.take<Seat>(seat_count_);
        for (size_t i = 0; i < all.size(); ++i) {
            all[i].seat = next_seat[all[i].expert]++;
            seats_[all[i].seat] = {static_cast<int>(i / used_), all[i].share};
        }
    }

    // Calls `action` with the chosen experts' part of each mapped matrix.
    void for_each_mapped(void (MappedMatrix::*action)(std::span<const PanelRun>, ThreadPool&)) {
        for (MappedMatrix* matrix : job_.mapped) {
            if (matrix == nullptr) continue;
            const int panels = matrix->panels() / job_.count;
            runs_.clear();
            for (const RowGroup& group : groups_) runs_.push_back({group.expert * panels, panels});
            (matrix->*action)(runs_, workers_);
        }
    }

    void go_up(Rows inner) {
        ConvertedInput input;
        Operand up = input.operand(job_.up, seat_count_, shared_);
        Operand gate = input.operand(job_.gate, seat_count_, shared_);
        workers_.for_each_row(job_.rows, [&](int row, int thread) HWY_ATTR {
            const std::span<const Choice> choices = choices_of(row);
            input.store_row(choices[0].seat, job_.in[row], &job_.op->norm, workers_.scratch(thread));
            for (const Choice& choice : choices.subspan(1)) input.copy_row(choices[0].seat, choice.seat);
        });
        offer({&up, &gate}, seating(), job_.rows, workers_);
        const int panels = job_.down->cols / kPanelRows;
        workers_.for_each(static_cast<int>(groups_.size()) * panels, [&](int task, int thread) HWY_ATTR {
            const RowGroup& group = groups_[task / panels];
            const int panel = task % panels;
            const Rows out{inner[group.first_seat] + panel * kPanelRows, inner.stride};
            multiply_panel(
                up, gate, {group.expert * panels + panel, group.first_seat, group.rows}, workers_.scratch(thread),
                [out](int row) { return out[row]; },
                [](int /*row*/, Floats value, float* to) HWY_ATTR { hn::Store(value, df, to); });
        });
    }

    // A task owns some columns of the output and visits every expert, so that sums need neither locks nor a second
    // pass.
    void go_down(Rows inner) {
        constexpr int kTasksPerThread = 2;
        constexpr int kGroupsPerTask = 8;
        ConvertedInput input;
        Operand down = input.operand(job_.down, seat_count_, shared_);
        const int groups = static_cast<int>(groups_.size());
        workers_.for_each((groups + kGroupsPerTask - 1) / kGroupsPerTask, [&](int task, int thread) HWY_ATTR {
            for (int i = task * kGroupsPerTask; i < std::min(groups, (task + 1) * kGroupsPerTask); ++i) {
                for (int seat = groups_[i].first_seat; seat < groups_[i].first_seat + groups_[i].rows; ++seat)
                    input.store_row(seat, inner[seat], nullptr, workers_.scratch(thread));
            }
        });
        offer({&down}, seating(), job_.rows, workers_);
        const int panels = job_.down->panels() / job_.count;
        const int tasks = std::min(panels, kTasksPerThread * workers_.threads());
        workers_.for_each(tasks, [&](int task, int thread) HWY_ATTR {
            for (const RowGroup& group : groups_) {
                const Seat* seats = seats_ + group.first_seat;
                for (int panel = panels * task / tasks; panel < panels * (task + 1) / tasks; ++panel) {
                    const Rows out{job_.out.data + panel * kPanelRows, job_.out.stride};
                    multiply_panel(
                        down, {}, {group.expert * panels + panel, group.first_seat, group.rows},
                        workers_.scratch(thread), [=](int row) { return out[seats[row].row]; },
                        [=](int row, Floats value, float* to) HWY_ATTR {
                            hn::Store(hn::MulAdd(value, hn::Set(df, seats[row].share), hn::Load(df, to)), df, to);
                        });
                }
            }
        });
    }

    const Experts& job_;
    Workers& workers_;
    Scratch shared_;
    size_t used_;
    Choice* choices_;                   // [row][rank]
    std::span<const RowGroup> groups_;  // of the experts that some row chose
    Seat* seats_ = nullptr;
    int seat_count_ = 0;
    std::vector<PanelRun> runs_;
};

}  // namespace

void target_experts(const Experts& job, Workers& workers) {
    Pass(job, workers).run();
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace reprise::cpu {

HWY_EXPORT(target_experts);

ScratchBytes experts_scratch(const ExpertsOp& op, const Program& program, int max_rows) {
    constexpr size_t kListBytes = 64;
    // Each of the inputs has records to spare, and an expert has an entry in two lists.
    const size_t seats =
        static_cast<size_t>(max_rows) * op.used + HWY_NAMESPACE::kMostTileRows + program.value_widths[op.scores] / 4;
    const auto converted = [&](MatrixId id) {
        const Matrix& matrix = program.matrices[id];
        return tile_traits(matrix.type).input.row_bytes(matrix.cols);
    };
    const size_t inner = Rows::stride_for(program.matrices[op.down].cols) * sizeof(float);
    return {matmul_scratch(max_rows, program.value_widths[op.in]).per_thread,
            seats * (kListBytes + inner + converted(op.gate) + converted(op.up) + converted(op.down))};
}

void run_experts(const Experts& job, Workers& workers) {
    if (job.rows > 0) HWY_DYNAMIC_DISPATCH(target_experts)(job, workers);
}

}  // namespace reprise::cpu
#endif
