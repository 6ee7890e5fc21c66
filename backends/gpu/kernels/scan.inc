// Takes a head's matrix through a sequence's steps, in registers, and writes the saves on the way.
//
// Four threads hold the cells of HELD neighbouring values, each every fourth quad of keys. A matrix is stored as
// [a thread's quads][even and odd values][pairs of values][the four threads].

#define OWN_QUADS (QUADS / 4)
// The four are two lanes apart: NVIDIA reads shared quads twice as fast when neighbouring lanes ask for the same one.
#define SPREAD (LANES > 4 ? 2 : 1)
#define PART (THREAD / SPREAD % 4)
#define HOLDER (THREAD / (4 * SPREAD) * SPREAD + THREAD % SPREAD)

FN float sum_of_parts(float x) {
    x += shuffle_xor(x, SPREAD);
    return x + shuffle_xor(x, 2 * SPREAD);
}

struct Scan {
    vec4 cells[HELD][OWN_QUADS];
    int value;      // the first of this thread's
    int own_quads;  // the rest are padding
    int start;      // in the state, in quads
    int stride;     // from one of this thread's quads to the next
    Saver saver;
};

// `matrix` counts floats from the start of the op's state.
FN Scan start_scan(History history, SequenceInfo sequence, int matrix, int key_size, int value_size, int first_value) {
    Scan scan;
    scan.value = first_value + HELD * HOLDER;
    scan.own_quads = scan.value < value_size ? key_size / 16 : 0;
    scan.stride = 4 * value_size / HELD;
    scan.start = matrix / 4 + scan.value % 2 * 2 * value_size + scan.value / 2 * 4 + PART;
    Address cell = offset_by(state_at(history, sequence.state), scan.start, 16);
    UNROLL for (int i = 0; i < OWN_QUADS; ++i) {
        UNROLL for (int v = 0; v < HELD; ++v) {
            scan.cells[v][i] = i < scan.own_quads && sequence.state != 0 ? load_vec4(cell, 0) : vec4(0.0f);
            cell = offset_by(cell, scan.stride, 16);
        }
    }
    scan.saver = first_save(sequence);
    return scan;
}

// The recurrence's own: step s of the chunk that is in shared memory.
FN void take_step(INOUT(Scan) scan, int s);

// The chunk has `count` steps from `first` on.
FN void take_steps(History history, SequenceInfo sequence, INOUT(Scan) scan, int first, int count) {
    for (int s = 0;;) {
        while (scan.saver.due == first + s) {
            Address cell = offset_by(next_save(history, sequence, scan.saver), scan.start, 16);
            UNROLL for (int i = 0; i < OWN_QUADS; ++i) {
                UNROLL for (int v = 0; v < HELD; ++v) {
                    if (i < scan.own_quads) store_vec4(cell, 0, scan.cells[v][i]);
                    cell = offset_by(cell, scan.stride, 16);
                }
            }
        }
        if (s == count) break;
        for (int stop = scan.saver.due < 0 ? count : min(count, scan.saver.due - first); s < stop; ++s)
            take_step(scan, s);
    }
}

#ifdef OUTPUTS
// The four parts of each of OUTPUTS values' outputs. Adding them later keeps two shuffles out of each step.
SHARED float output_parts[CHUNK][4 * OUTPUTS];

FN void keep_part(int s, int value, float part) { output_parts[s][4 * (value & (OUTPUTS - 1)) + PART] = part; }

FN float output_at(int s, int own) {
    return sum_of(vec4(output_parts[s][4 * own], output_parts[s][4 * own + 1], output_parts[s][4 * own + 2],
                       output_parts[s][4 * own + 3]));
}

// To the channels [begin, end) of the chunk's rows, from a workgroup that holds OUTPUTS values.
FN void write_outputs(Address target, int width, int begin, int end, SequenceInfo sequence, int first, int count) {
    int own = THREAD % OUTPUTS;
    float outputs[CHUNK / 4];
    UNROLL for (int i = 0; i < CHUNK / 4; ++i) outputs[i] = output_at(4 * i + THREAD / OUTPUTS, own);
    UNROLL for (int i = 0; i < CHUNK / 4; ++i) {
        int s = 4 * i + THREAD / OUTPUTS;
        int row = sequence.first_row + first + s - sequence.replayed;
        if (s < count && row >= sequence.first_row && begin + own < end)
            store_float(target, row * width + begin + own, outputs[i]);
    }
}
#endif
