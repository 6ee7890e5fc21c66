#include "backends/split/cut.h"

#include <algorithm>
#include <utility>

namespace reprise::split {
namespace {

// Gives the router a matmul of its own, so that the CPU can start while the GPU works on the shared expert.
void hoist_router(std::vector<Op>& ops, const ExpertsOp& experts) {
    for (auto op = ops.rbegin(); op != ops.rend() && std::holds_alternative<MatmulOp>(*op); ++op) {
        auto& rest = std::get<MatmulOp>(*op);
        const auto scores = std::ranges::find(rest.projections, experts.scores, &Projection::out);
        if (scores == rest.projections.end()) continue;
        if (rest.projections.size() == 1) return;
        MatmulOp router{rest.in, rest.norm, {*scores}, rest.accumulate};
        rest.projections.erase(scores);
        ops.insert(std::prev(op.base()), std::move(router));
        return;
    }
}

void choose_sites(Cut& cut, const Offload& offload) {
    Program& program = cut.whole;
    const std::vector<size_t> bounds = std::exchange(program.layer_bounds, {});
    std::vector<Op> ops = std::exchange(program.ops, {});
    size_t begun = 0;
    for (size_t i = 0; i < ops.size(); ++i) {
        while (begun < bounds.size() && bounds[begun] <= i) ++begun;
        const int layer = static_cast<int>(begun);  // counted from 1
        const bool in_layer = begun > 0 && begun < bounds.size();
        const auto* experts = std::get_if<ExpertsOp>(&ops[i]);
        Site site = Site::kGpu;
        if (in_layer && layer <= offload.whole_layers) {
            site = Site::kCpu;
            cut.whole_layers = layer;
        } else if (in_layer && layer <= offload.expert_layers && experts != nullptr) {
            site = Site::kCpu;
            cut.expert_layers = layer;
            hoist_router(program.ops, *experts);
        }
        cut.sites.resize(program.ops.size(), Site::kGpu);
        cut.sites.push_back(site);
        program.ops.push_back(std::move(ops[i]));
    }
}

// Gives a side all of its own ops with their matrices, and the heads if it is the GPU.
Side side_of(const Cut& cut, Site site) {
    const Program& whole = cut.whole;
    Side side{{.matrices = whole.matrices, .value_widths = whole.value_widths, .head = kNoMatrix}, {0}};
    Program& part = side.program;
    for (Matrix& matrix : part.matrices) matrix.rows = 0;
    const auto hold = [&](const std::vector<MatrixId>& ids) {
        for (const MatrixId id : ids) part.matrices[id].rows = whole.matrices[id].rows;
    };
    for (size_t i = 0; i < whole.ops.size(); ++i) {
        if (cut.sites[i] == site) {
            hold(describe(whole.ops[i], whole).matrices);
            part.ops.push_back(whole.ops[i]);
        }
        side.ops_before.push_back(part.ops.size());
    }
    if (site == Site::kGpu) {
        part.hidden = whole.hidden;
        part.head = whole.head;
        part.draft = whole.draft;
        hold({whole.head});
    }
    if (part.draft) {
        for (const Op& op : part.draft->ops) hold(describe(op, whole).matrices);
    }
    pack_slices(part);
    return side;
}

// The CPU's values are in pinned memory, so it keeps only those that it uses. Copies on disk go by a matrix's name.
void forget_unused(Program& cpu) {
    std::vector<int> widths(cpu.value_widths.size());
    for (const Op& op : cpu.ops) {
        const OpInfo info = describe(op, cpu);
        for (const auto* ids : {&info.reads, &info.writes}) {
            for (const ValueId id : *ids) widths[id] = cpu.value_widths[id];
        }
    }
    cpu.value_widths = widths;
    for (Matrix& matrix : cpu.matrices) {
        if (matrix.rows == 0) matrix.name.clear();
    }
}

std::optional<MatrixId> own_embedding(const Program& program) {
    const auto* embed = std::get_if<EmbedOp>(&program.ops.front());
    return embed != nullptr && embed->table != program.head ? std::optional(embed->table) : std::nullopt;
}

}  // namespace

Cut::Cut(Program program, const Offload& offload) : whole(std::move(program)) {
    choose_sites(*this, offload);
    cpu = side_of(*this, Site::kCpu);
    gpu = side_of(*this, Site::kGpu);
    forget_unused(cpu.program);
    if (offload.embedding) table = own_embedding(whole);
}

}  // namespace reprise::split
