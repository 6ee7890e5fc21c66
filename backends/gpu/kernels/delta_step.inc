// Gated DeltaNet's recurrence, over CHUNK steps in shared memory. Four threads hold a column of the matrix,
// and a workgroup takes OUTPUTS columns, COLUMNS at a time.

#define QUADS (kMaxDeltaSize / 4)
#define COLUMNS (THREADS / 4)
#define HELD 1
#include "backends/gpu/kernels/scan.inc"

SHARED vec4 queries_and_keys[CHUNK][2 * QUADS];  // padded with zeros
SHARED float values[CHUNK][OUTPUTS];
SHARED vec2 controls[CHUNK];  // decay and strength

// In floats.
FN int matrix_start(RecurrentParams op, int head) {
    return op.history.window * op.history.width + head * op.key_size * op.value_size;
}

FN int key_head_of(RecurrentParams op, int head) {
    return op.tiled != 0 ? head % op.key_heads : head / (op.value_heads / op.key_heads);
}

// The quad of the channels that goes to a spot of `queries_and_keys`, or -1 for padding.
FN int key_quad(RecurrentParams op, int head, int spot) {
    int quad = (spot / QUADS * op.key_heads + key_head_of(op, head)) * (op.key_size / 4) + spot % QUADS;
    return spot % QUADS < op.key_size / 4 ? quad : -1;
}

// The same for the values from a column on.
FN int value_quad(RecurrentParams op, int head, int column) {
    return column < op.value_size ? (2 * op.key_heads * op.key_size + head * op.value_size + column) / 4 : -1;
}

FN Scan start_columns(RecurrentParams op, SequenceInfo sequence, int head, int first_column) {
    return start_scan(op.history, sequence, matrix_start(op, head), op.key_size, op.value_size, first_column);
}

FN void take_step(INOUT(Scan) scan, int s) {
    vec2 control = controls[s];
    vec4 keys[OWN_QUADS];
    vec4 sum = vec4(0.0f);
    UNROLL for (int i = 0; i < OWN_QUADS; ++i) {
        keys[i] = queries_and_keys[s][QUADS + 4 * i + PART];
        scan.cells[0][i] *= control.x;
        sum = fma(scan.cells[0][i], keys[i], sum);
    }
    vec4 error = vec4(control.y * (values[s][scan.value & (OUTPUTS - 1)] - sum_of_parts(sum_of(sum))));
    sum = vec4(0.0f);
    UNROLL for (int i = 0; i < OWN_QUADS; ++i) {
        scan.cells[0][i] = fma(keys[i], error, scan.cells[0][i]);
        sum = fma(scan.cells[0][i], queries_and_keys[s][4 * i + PART], sum);
    }
    keep_part(s, scan.value, sum_of(sum));
}

FN void write_columns(RecurrentParams op, SequenceInfo sequence, int head, int first_column, int first, int count) {
    write_outputs(op.target, op.value_heads * op.value_size, head * op.value_size + first_column,
                  (head + 1) * op.value_size, sequence, first, count);
}
