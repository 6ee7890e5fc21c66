#pragma once

#include <functional>
#include <memory>

#include "sampling/constraint.h"
#include "sampling/guide.h"
#include "sampling/token_table.h"

namespace reprise {

// Makes a guide for one more reply, at almost no cost.
using GuideSource = std::function<std::shared_ptr<Guide>()>;

// All that is asked of the grammar library. Safe to use from many threads, and its guides may outlive it.
class GrammarCompiler {
public:
    static constexpr size_t kMaxGrammarBytes = size_t{1} << 20;

    // Indexes the vocabulary, which takes a while. Throws GrammarError.
    explicit GrammarCompiler(std::shared_ptr<const TokenTable> table);

    // Throws GrammarError, which names the keyword or rule at fault.
    [[nodiscard]] GuideSource compile(const Grammar& grammar) const;

    struct Index;

private:
    std::shared_ptr<const Index> index_;
};

}  // namespace reprise
