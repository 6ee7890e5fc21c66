// A recurrent op's inputs, numbered by step: before 0 from the state, then replayed records, then rows.

FN Address record_at(History history, Address records, int index) {
    return load_Address(records, index) + Address(uint(history.record_bytes));
}

FN Address state_at(History history, Address state) { return state + Address(uint(history.state_bytes)); }

// A step's row of a value that is as wide as the input.
FN Address row_of(History history, SequenceInfo sequence, int step, Address value) {
    return row_at(value, sequence.first_row + step - sequence.replayed, history.width);
}

// The same, or for a replayed step its copy, which is the given one of a record's vectors.
FN Address field_at(History history, SequenceInfo sequence, int step, Address value, int field) {
    if (step >= sequence.replayed) return row_of(history, sequence, step, value);
    return row_at(record_at(history, sequence.replay, step), field, history.width);
}

// The record that a step is to be logged in, or 0.
FN Address log_at(History history, SequenceInfo sequence, int step) {
    int index = step - (sequence.replayed + sequence.rows - sequence.logged);
    return index >= 0 ? record_at(history, sequence.records, index) : Address(0);
}

// 0 stands for zeros.
FN Address input_row(History history, SequenceInfo sequence, int step) {
    if (step >= 0) return field_at(history, sequence, step, history.source, 0);
    return sequence.state == 0 ? Address(0)
                               : row_at(state_at(history, sequence.state), history.window + step, history.width);
}

FN vec4 input_at(History history, SequenceInfo sequence, int step, int quad) {
    Address row = input_row(history, sequence, step);
    return row == 0 ? vec4(0.0f) : load_vec4(row, quad);
}

// Goes through a sequence's saves.
struct Saver {
    int index;
    int due;  // after how many steps, or -1 if none is left
};

FN Saver saver_at(SequenceInfo sequence, int index) {
    Saver saver;
    saver.index = index;
    saver.due = index < sequence.save_count ? load_SaveInfo(sequence.saves, index).steps : -1;
    return saver;
}

FN Saver first_save(SequenceInfo sequence) { return saver_at(sequence, 0); }

// Returns where the save that is due goes.
FN Address next_save(History history, SequenceInfo sequence, INOUT(Saver) saver) {
    Address state = state_at(history, load_SaveInfo(sequence.saves, saver.index).state);
    saver = saver_at(sequence, saver.index + 1);
    return state;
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
