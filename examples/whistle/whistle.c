/* Prints each whistle in a mono 16-bit WAV file. In a product, the samples come from the microphone. */
#include <stdalign.h>
#include <stdio.h>

#include "model.h"

#define WAV_HEADER_SIZE 44

static alignas(MODEL_ALIGNMENT) uint8_t arena[MODEL_ARENA_SIZE], state[MODEL_STATE_SIZE];

int main(int argc, char **argv) {
    FILE *microphone = argc == 2 ? fopen(argv[1], "rb") : NULL;
    if (!microphone || fseek(microphone, WAV_HEADER_SIZE, SEEK_SET) != 0) {
        fputs("Give a WAV file.\n", stderr);
        return 2;
    }
    model_reset(state);
    for (long calls = 1; fread(model_samples(arena), MODEL_INPUT0_SIZE, 1, microphone) == 1; calls++) {
        if (model_run(arena, state) != 0) return 1;
        const int detected = model_detection(arena);
        if (detected != MODEL_NO_DETECTION) {
            const long milliseconds = (long)(1000LL * calls * MODEL_SAMPLES_PER_CALL / MODEL_SAMPLE_RATE);
            printf("%ld ms: %s\n", milliseconds, model_label(detected));
        }
    }
    return fclose(microphone);
}
