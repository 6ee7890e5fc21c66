#include "backends/runner/step_plan.h"

#include <algorithm>
#include <stdexcept>

namespace reprise {
namespace {

// A failed draft left some valid token in its row. No sampled token may pass for that one.
constexpr Token kFailedDraft = -1;

int count(const auto& items) {
    return static_cast<int>(items.size());
}

void check(const SequenceStep& step) {
    const auto fits_rows = [&](const auto& items) { return items.empty() || count(items) == step.rows; };
    if (step.rows < 1 || step.head_drafts > std::min(step.rows - 1, kMaxDrafts) ||
        std::max(step.outputs, step.hidden_rows) > step.rows || !fits_rows(step.vectors) ||
        !fits_rows(step.rope_positions)) {
        throw std::logic_error("a sequence's part in a step does not match its rows");
    }
}

void lay_out_trunk(const Step& step, StepPlan& plan) {
    PassPlan& trunk = plan.trunk;
    trunk.sequences.assign(step.sequences.begin(), step.sequences.end());
    trunk.first_rows.clear();
    trunk.rows.clear();
    plan.tokens.clear();
    plan.hidden_rows.clear();
    for (const SequenceStep& sequence : step.sequences) {
        check(sequence);
        const int index = count(trunk.first_rows);
        trunk.first_rows.push_back(trunk.size());
        for (int i = 0; i < sequence.rows; ++i) {
            const int position = sequence.position + i;
            Row row{index, position, position + sequence.rope_offset, trunk.size()};
            if (!sequence.rope_positions.empty()) row.rope_position = sequence.rope_positions[i];
            if (!sequence.vectors.empty()) row.vector = sequence.vectors[i];
            trunk.rows.push_back(row);
            plan.tokens.push_back(position < count(sequence.tokens) ? sequence.tokens[position] : 0);
        }
        if (const int rows = sequence.hidden_rows; rows > 0) plan.hidden_rows.push_back({trunk.size() - rows, rows});
    }
}

// Nothing if the sequence that it follows samples no token.
std::optional<StepPlan::Feed> feed_for(int sequence, const PassPlan& running, int source) {
    const SequenceStep& before = running.sequences.at(source);
    if (before.outputs == 0) return {};
    int last = before.outputs - 1;
    int first_draft = 0;
    for (const SequenceStep& other : std::span(running.sequences).first(source)) {
        last += other.outputs;
        first_draft += other.head_drafts;
    }
    const int first = last - before.head_drafts;
    const int earlier = before.outputs - 1 - before.head_drafts;
    if (earlier < 0 || (earlier > 0 && !running.samples[first - 1].request.given)) {
        throw std::logic_error("an unfinished step can feed the next only if its head made all its drafts");
    }
    return StepPlan::Feed{sequence, running.first_sample + first, first_draft, before.head_drafts};
}

void plan_feeds(const StepPlan* running, StepPlan& plan) {
    plan.feeds.clear();
    plan.fed_drafts.assign(plan.trunk.sequences.size(), 0);
    for (int sequence = 0; sequence < count(plan.trunk.sequences); ++sequence) {
        const SequenceStep& step = plan.trunk.sequences[sequence];
        if (step.feed_from < 0) continue;
        if (running == nullptr) throw std::logic_error("only an unfinished step can feed the next");
        const std::optional<StepPlan::Feed> feed = feed_for(sequence, running->trunk, step.feed_from);
        if (!feed) continue;
        if (feed->drafts > 0 && !step.saves.empty() && step.saves.back().position > step.position - feed->drafts) {
            throw std::logic_error("a state is saved after a draft that may be rejected");
        }
        plan.feeds.push_back(*feed);
        plan.fed_drafts[sequence] = feed->drafts;
    }
}

// For the token that follows the sequence's row `row`, which is `pass_row` in its pass.
Sample sample_after(const StepPlan& plan, int sequence, int row, int pass_row) {
    const SequenceStep& step = plan.trunk.sequences[sequence];
    const int first = plan.trunk.first_rows[sequence];
    const std::span earlier = step.tokens.first(step.position - plan.fed_drafts[sequence]);
    return {{step.sampling, earlier, step.prompt_length}, pass_row, first, first + row + 1};
}

// The sequences with the most drafts come first, so that each keeps its row from one depth to the next.
void plan_drafts(StepPlan& plan) {
    const PassPlan& trunk = plan.trunk;
    const auto drafts_of = [&](int sequence) { return trunk.sequences[sequence].head_drafts; };
    std::vector<int> drafting;
    for (int sequence = 0; sequence < count(trunk.sequences); ++sequence) {
        if (drafts_of(sequence) > 0) drafting.push_back(sequence);
    }
    std::ranges::sort(drafting, std::greater(), drafts_of);

    plan.carries.clear();
    for (const int sequence : drafting) plan.carries.push_back(carry_of(trunk.sequences[sequence]));
    plan.drafts.clear();
    int samples = 0;
    for (int done = 0; !drafting.empty(); ++done) {
        PassPlan& pass = plan.drafts.emplace_back(PassPlan{.depth = done + 1, .first_sample = samples});
        for (const int sequence : drafting) {
            Row row = trunk.rows[trunk.first_rows[sequence] + done];
            row.sequence = pass.size();
            pass.sequences.push_back({.position = row.position, .rows = 1, .pages = trunk.sequences[sequence].pages});
            pass.first_rows.push_back(pass.size());
            pass.samples.push_back(sample_after(plan, sequence, done, pass.size()));
            pass.rows.push_back(row);
        }
        samples += pass.size();
        std::erase_if(drafting, [&](int sequence) { return drafts_of(sequence) == pass.depth; });
    }
    plan.trunk.first_sample = samples;
}

void plan_outputs(StepPlan& plan) {
    PassPlan& trunk = plan.trunk;
    trunk.samples.clear();
    for (int sequence = 0; sequence < count(trunk.sequences); ++sequence) {
        const SequenceStep& step = trunk.sequences[sequence];
        for (int output = 0; output < step.outputs; ++output) {
            const int row = step.rows - step.outputs + output;
            Sample sample = sample_after(plan, sequence, row, trunk.first_rows[sequence] + row);
            const int next = step.position + row + 1;
            if (next < step.prompt_length) sample.request.given = step.tokens[next];
            if (!step.masks.empty()) sample.request.mask = step.masks[output];
            sample.request.logprobs = step.sampling->logprobs;
            trunk.samples.push_back(sample);
        }
    }
}

// The tokens that the trunk's rows had when they ran.
std::vector<Token> tokens_with_drafts(const StepPlan& plan, const StepOutput& output) {
    std::vector<Token> tokens = plan.tokens;
    auto sampled = output.samples.begin();
    for (const PassPlan& pass : plan.drafts) {
        for (const Sample& sample : pass.samples) {
            tokens[sample.end_latest] = sampled->failed ? kFailedDraft : sampled->choice.token;
            ++sampled;
        }
    }
    return tokens;
}

}  // namespace

void plan_step(const Step& step, const StepPlan* running, StepPlan& plan) {
    plan.page_copies = step.page_copies;
    lay_out_trunk(step, plan);
    plan_feeds(running, plan);
    plan_drafts(plan);
    plan_outputs(plan);
}

PassPlan used_rows(const PassPlan& trunk) {
    PassPlan used;
    for (size_t i = 0; i < trunk.sequences.size(); ++i) {
        const SequenceStep& step = trunk.sequences[i];
        const int rows = std::max({step.outputs, step.hidden_rows, 1});
        const auto end = trunk.rows.begin() + trunk.first_rows[i] + step.rows;
        used.sequences.push_back({.position = step.position + step.rows - rows, .rows = rows, .pages = step.pages});
        used.first_rows.push_back(used.size());
        used.rows.insert(used.rows.end(), end - rows, end);
    }
    return used;
}

StepPlan::Carry carry_of(const SequenceStep& step, int rejected) {
    const int replayed = count(step.replay) - rejected;
    if (replayed > 0) return {Pool::kRecord, step.replay[replayed - 1]};
    return {Pool::kState, step.state};
}

void collect_results(const StepPlan& plan, const StepOutput& output, size_t hidden_width,
                     std::span<SequenceResult> results) {
    const PassPlan& trunk = plan.trunk;
    const std::vector<Token> tokens = tokens_with_drafts(plan, output);
    std::span samples = std::span(output.samples).subspan(trunk.first_sample);
    const float* hidden = output.hidden.data();
    for (size_t i = 0; i < trunk.sequences.size(); ++i) {
        const SequenceStep& step = trunk.sequences[i];
        const int first_row = trunk.first_rows[i];
        const int first_output_row = first_row + step.rows - step.outputs;
        // The rows from a wrong draft on count for nothing, even if their numbers are not finite.
        int kept = std::min(step.outputs, 1);
        while (kept < step.outputs && tokens[first_output_row + kept] == samples[kept - 1].choice.token) ++kept;

        SequenceResult& result = results[i];
        result.failed = false;
        result.choices.resize(kept);
        for (int choice = 0; choice < kept; ++choice) {
            result.choices[choice] = samples[choice].choice;
            result.failed |= samples[choice].failed;
        }
        for (int row = first_row; row < first_output_row + kept; ++row) result.failed |= output.not_finite[row];
        result.hidden.assign(hidden, hidden + step.hidden_rows * hidden_width);
        hidden += result.hidden.size();
        samples = samples.subspan(step.outputs);
    }
}

}  // namespace reprise
