#include "server/reply/section.h"

#include <algorithm>
#include <utility>

namespace reprise {

using State = CallReader::State;

void Section::push(char byte, std::vector<Delta>& out) {
    if (call_) return push_to_call(byte, out);
    if (format_.call_form == CallForm::kNone) return add_prose({&byte, 1}, out);
    const std::string_view opener = call_opener(format_.call_form);
    std::string passed;
    const bool opens = finder_.push(byte, opener, passed);
    add_prose(passed, out);
    if (!opens) return;
    if (previous_ == '`') return add_prose(opener, out);  // it is being quoted
    call_ = make_call_reader(format_);
    call_text_ = opener;
}

void Section::push_to_call(char byte, std::vector<Delta>& out) {
    if (is_reasoning() || call_->state() == State::kUnsure) call_text_ += byte;
    call_->push(byte, is_reasoning() ? draft_ : out);
    std::string again;
    if (call_->state() == State::kNotACall) {
        // A real call may have begun in the last few bytes. To read them all again could take quadratic time.
        const size_t opener = call_opener(format_.call_form).size();
        const size_t prose = std::max(opener, call_text_.size() - opener);
        again = call_text_.substr(prose);
        add_prose(std::string_view(call_text_).substr(0, prose), out);
        call_.reset();
    } else if (call_->state() == State::kEnded) {
        again = call_->excess();
        if (is_reasoning()) call_text_.resize(call_text_.size() - again.size());
        end_call();
        if (format_.one_call && !is_reasoning()) return;
    }
    for (const char next : again) push(next, out);
}

void Section::end_call() {
    if (is_reasoning()) {
        held_ += call_text_;
        if (!after_call_) drafts_.clear();
        if (drafts_.empty() || !format_.one_call) drafts_.insert(drafts_.end(), draft_.begin(), draft_.end());
        draft_.clear();
    } else {
        held_.clear();
    }
    after_call_ = has_ended_call_ = true;
    previous_ = 0;
    call_.reset();
}

void Section::add_prose(std::string_view bytes, std::vector<Delta>& out) {
    const bool holds_blanks = is_reasoning() || format_.call_form != CallForm::kNone;
    for (const char byte : bytes) {
        held_ += previous_ = byte;
        if (!is_blank(byte) || (!holds_blanks && (has_prose_ || !trim_start_))) release(out);
    }
}

// Empty lines at the start are the template's, and so is one space. Indentation is the model's.
void Section::release(std::vector<Delta>& out) {
    if (!std::exchange(has_prose_, true) && (trim_start_ || after_call_)) {
        const size_t newline = held_.rfind('\n', held_.find_first_not_of(kBlanks));
        held_.erase(0, newline != std::string::npos ? newline + 1 : held_.starts_with(' ') ? 1 : 0);
    }
    append(out, prose_, held_);
    held_.clear();
    after_call_ = false;
}

void Section::finish(bool cut_short, std::vector<Delta>& out) {
    if (call_) {
        const bool sure = call_->state() == State::kReading;
        const bool whole = sure && !cut_short && call_->close(is_reasoning() ? draft_ : out);
        if (is_reasoning() ? whole : sure) {
            end_call();
        } else {
            add_prose(call_text_, out);
            call_.reset();
        }
    }
    add_prose(finder_.take(), out);
    if (!is_reasoning() && !after_call_ && (has_prose_ || !trim_start_)) release(out);
}

void Section::drafts_were_prose(std::vector<Delta>& out) {
    held_.resize(held_.find_last_not_of(kBlanks) + 1);
    release(out);
}

void Section::drafts_were_calls(std::vector<Delta>& out) {
    out.insert(out.end(), drafts_.begin(), drafts_.end());
}

}  // namespace reprise
