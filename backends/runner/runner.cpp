#include "backends/runner/runner.h"

#include <algorithm>
#include <array>
#include <stdexcept>

namespace reprise {
namespace {

class Runner final : public Backend {
public:
    Runner(Pipeline pipeline, BackendTraits traits)
        : pipeline_(std::move(pipeline)), head_(*pipeline_.partitions.back()), traits_(std::move(traits)) {
        traits_.has_draft_head = pipeline_.draft != nullptr;
        for (const auto& partition : pipeline_.partitions) {
            const Program& program = partition->program();
            traits_.sizes.state += program.sizes.state;
            traits_.sizes.record += program.sizes.record;
            traits_.sizes.page += program.sizes.page;
            for (const EmbedOp* op : ops_of<EmbedOp>(program)) {
                embedding_width_ = std::max(embedding_width_, program.width(op->out));
            }
        }
    }

    [[nodiscard]] const BackendTraits& traits() const override { return traits_; }

    void reserve(Pool pool, int count) override {
        for (const auto& partition : pipeline_.partitions) partition->buffers().reserve(pool, count);
    }

    void prepare(Pool pool, BufferId id) override {
        for_each_slice(pool, [&](BufferStore& store, size_t /*offset*/, size_t /*size*/) { store.prepare(pool, id); });
    }

    void release(Pool pool, BufferId id) override {
        for_each_slice(pool, [&](BufferStore& store, size_t /*offset*/, size_t /*size*/) { store.release(pool, id); });
    }

    void download(Pool pool, BufferId id, int tokens, std::span<std::byte> bytes) const override {
        for_each_slice(pool, [&](const BufferStore& store, size_t offset, size_t size) {
            store.download(pool, id, tokens, bytes.subspan(offset, size));
        });
    }

    void upload(Pool pool, BufferId id, std::span<const std::byte> bytes) override {
        for_each_slice(pool, [&](BufferStore& store, size_t offset, size_t size) {
            store.upload(pool, id, bytes.subspan(offset, size));
        });
    }

    void run(const Step& step, std::span<SequenceResult> results) override {
        launch(step);
        finish(results);
    }

    void launch(const Step& step) override {
        if (launched_ - finished_ == (traits_.queues_steps ? 2U : 1U)) {
            throw std::logic_error("too many steps are unfinished");
        }
        StepPlan& plan = plans_[launched_ % 2];
        plan.number = launched_;
        plan_step(step, finished_ < launched_ ? &plans_[finished_ % 2] : nullptr, plan);
        check(plan);

        for (const auto& partition : pipeline_.partitions) partition->begin(plan);
        for (const PassPlan& pass : plan.drafts) {
            pipeline_.draft->run(pass);
            head_.sample(pass);
        }
        run_trunk(plan.trunk);
        head_.sample(plan.trunk);
        head_.end();
        ++launched_;
    }

    void finish(std::span<SequenceResult> results) override {
        if (finished_ == launched_) throw std::logic_error("no step was launched");
        const StepPlan& plan = plans_[finished_++ % 2];
        collect_results(plan, head_.finish(plan), head_.program().width(head_.program().hidden), results);
    }

private:
    // Calls `use` with each partition's store that has a slice of the pool's buffers, and where that lies in them.
    void for_each_slice(Pool pool, const auto& use) const {
        size_t offset = 0;
        for (const auto& partition : pipeline_.partitions) {
            const size_t size = partition->program().sizes.of(pool);
            if (size > 0) use(partition->buffers(), offset, size);
            offset += size;
        }
    }

    void check(const StepPlan& plan) const {
        if (plan.trunk.size() > traits_.max_rows) throw std::logic_error("a step has more rows than the backend takes");
        if (!plan.drafts.empty() && !traits_.has_draft_head) throw std::logic_error("the model has no draft head");
        for (const Row& row : plan.trunk.rows) {
            if (!row.vector.empty() && row.vector.size() != embedding_width_) {
                throw std::logic_error("a row's vector is not as wide as an embedding");
            }
        }
    }

    void run_trunk(const PassPlan& trunk) {
        for (const auto& stage : pipeline_.trunk) {
            if (stage->after != nullptr) stage->after->wait();
            stage->run(trunk);
            // The last stage starts together with the sampling, so that a step on one GPU is one launch.
            if (stage != pipeline_.trunk.back()) stage->submit();
        }
    }

    Pipeline pipeline_;
    Partition& head_;
    BackendTraits traits_;
    size_t embedding_width_ = 0;
    std::array<StepPlan, 2> plans_;  // by the step's number, even and odd
    size_t launched_ = 0;
    size_t finished_ = 0;
};

}  // namespace

std::unique_ptr<Backend> make_runner(Pipeline pipeline, BackendTraits traits) {
    return std::make_unique<Runner>(std::move(pipeline), std::move(traits));
}

}  // namespace reprise
