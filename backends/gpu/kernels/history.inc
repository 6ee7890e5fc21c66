// A recurrent op's inputs, numbered by step: before 0 from the state, then replayed records, then rows.

FN Address record_at(History history, Address records, int index) {
    return load_Address(records, index) + Address(uint(history.record_bytes));
}

FN Address state_at(History history, Address state) { return state + Address(uint(history.state_bytes)); }

FN vec4 input_at(History history, SequenceInfo sequence, int step, int quad) {
    Address row = row_at(history.source, sequence.first_row + step - sequence.replayed, history.width);
    if (step < 0) {
        if (sequence.state == 0) return vec4(0.0f);
        row = row_at(state_at(history, sequence.state), history.window + step, history.width);
    } else if (step < sequence.replayed) {
        row = record_at(history, sequence.replay, step);
    }
    return load_vec4(row, quad);
}

// A value head's decay (`which` is 0) or strength (1), as projected.
FN float control_at(RecurrentParams op, SequenceInfo sequence, int step, int which, int head) {
    if (step < sequence.replayed) {
        Address record = record_at(op.history, sequence.replay, step);
        return load_float(record, op.history.width + which * op.value_heads + head);
    }
    int row = sequence.first_row + step - sequence.replayed;
    return load_float(row_at(which == 0 ? op.decay : op.strength, row, op.value_heads), head);
}
