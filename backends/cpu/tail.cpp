#include "backends/cpu/tail.h"

#include <algorithm>
#include <iterator>
#include <set>
#include <utility>

namespace reprise::cpu {
namespace {

// Goes backwards through a trunk, and knows the values of the later ops that run for every row.
class LaterOps {
public:
    explicit LaterOps(const Program& program) : program_(program) {}

    // Whether an op could as well run after them all.
    [[nodiscard]] bool can_follow(const Op& op) const {
        const OpInfo info = describe(op, program_);
        return info.state_floats + info.record_floats == 0 && !info.writes_page &&
               std::ranges::none_of(info.reads, [&](ValueId id) { return written_.contains(id); }) &&
               std::ranges::none_of(info.writes,
                                    [&](ValueId id) { return written_.contains(id) || read_.contains(id); });
    }

    // Takes those projections out of a matmul that could, such as the queries that are made beside keys and values.
    [[nodiscard]] MatmulOp take_followers(MatmulOp& op) const {
        MatmulOp taken{op.in, op.norm, {}, op.accumulate};
        if (std::ranges::count(op.projections, op.in, &Projection::out) > 0) return taken;
        for (const Projection& projection : std::exchange(op.projections, {})) {
            const bool follows = can_follow(MatmulOp{op.in, {}, {projection}, op.accumulate});
            (follows ? taken : op).projections.push_back(projection);
        }
        return taken;
    }

    void add(const Op& op) {
        const OpInfo info = describe(op, program_);
        read_.insert(info.reads.begin(), info.reads.end());
        written_.insert(info.writes.begin(), info.writes.end());
    }

    [[nodiscard]] bool write(ValueId id) const { return written_.contains(id); }

private:
    const Program& program_;
    std::set<ValueId> read_;
    std::set<ValueId> written_;
};

}  // namespace

Tail::Tail(const Program& program) : first(program.ops.size()) {
    LaterOps later(program);
    std::set<ValueId> needed{program.hidden};
    size_t displaced = 0;  // of `every_row`: those from `first` on
    for (size_t i = program.ops.size(); i-- > 0;) {
        const size_t before = ops.size();
        Op op = program.ops[i];
        if (later.can_follow(op)) {
            ops.push_back(std::move(op));
        } else {
            if (auto* matmul = std::get_if<MatmulOp>(&op)) {
                MatmulOp taken = later.take_followers(*matmul);
                if (!taken.projections.empty()) ops.emplace_back(std::move(taken));
            }
            later.add(every_row.emplace_back(std::move(op)));
        }
        if (ops.size() == before) continue;
        first = i;
        displaced = every_row.size();
        const OpInfo info = describe(ops.back(), program);
        for (const ValueId id : info.writes) needed.erase(id);
        needed.insert(info.reads.begin(), info.reads.end());
    }
    every_row.resize(displaced);
    std::ranges::reverse(every_row);
    std::ranges::reverse(ops);
    std::ranges::copy_if(needed, std::back_inserter(inputs), [&](ValueId id) { return later.write(id); });
}

}  // namespace reprise::cpu
