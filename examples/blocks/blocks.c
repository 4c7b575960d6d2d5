/* Prints the boxes in a file of RGB565 pixels. In a product, the camera's DMA fills the frame. */
#include <stdalign.h>
#include <stdio.h>

#include "model.h"

static alignas(MODEL_ALIGNMENT) uint8_t arena[MODEL_ARENA_SIZE];
static alignas(MODEL_FRAME_ALIGNMENT) uint8_t frame[MODEL_FRAME_SIZE];

int main(int argc, char **argv) {
    FILE *camera = argc == 2 ? fopen(argv[1], "rb") : NULL;
    if (!camera || fread(frame, sizeof frame, 1, camera) != 1) {
        fputs("Give a file with one frame.\n", stderr);
        return 2;
    }
    if (model_run_frame(arena, NULL, frame) != 0) return 1;
    model_box boxes[MODEL_MAX_BOXES];
    const int count = model_boxes(arena, boxes, MODEL_MAX_BOXES);
    for (const model_box *box = boxes; box < boxes + count; box++) {
        printf("%s %.2f: %.0f, %.0f to %.0f, %.0f\n", model_label(box->label), box->score, box->x0, box->y0,
               box->x1, box->y1);
    }
    return fclose(camera);
}
