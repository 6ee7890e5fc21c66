// Prepared steps are numbered through a pass: see SequenceInfo. A number may be left unused after a sequence.

FN int steps_in(Pass pass) {
    SequenceInfo last = load_SequenceInfo(pass.sequences, pass.sequence_count - 1);
    return last.first_step + last.replayed + last.rows;
}

FN SequenceInfo sequence_of_step(Pass pass, int step) {
    int low = 0;
    for (int end = pass.sequence_count; end - low > 1;) {
        int middle = (low + end) / 2;
        if (load_SequenceInfo(pass.sequences, middle).first_step <= step) {
            low = middle;
        } else {
            end = middle;
        }
    }
    return load_SequenceInfo(pass.sequences, low);
}
