/* Runs a .pte that is one delegate with quantized I/O, without ExecuTorch. */
#define _GNU_SOURCE
#include "board.h"

struct tensor { int32_t shape[6], element_size, offset, region; };
struct tensors { int32_t count; struct tensor each[]; };

static const char *program;
static size_t program_size;
static char scratch[1 << 20] IN_SRAM;

static void *block(const char *name) {
    char padded[16] = {0};
    strcpy(padded, name);
    char *blob = memmem(program, program_size, "vela_bin_stream", 16);
    return (char *)memmem(blob, program_size, padded, 16) + 32;
}

static size_t size_of(const struct tensor *tensor) {
    size_t size = tensor->element_size;
    for (int i = 0; i < 6; i++) size *= tensor->shape[i];
    return size;
}

static int invoke(void) {
    const void *bases[] = {block("weight_data"), scratch};
    return run_payload(block("cmd_data"), bases, 2);
}
