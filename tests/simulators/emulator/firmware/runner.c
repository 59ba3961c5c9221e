/* Stands in for ExecuTorch's runner, for a program that is one delegate with quantized I/O. */
#define _GNU_SOURCE
#include "board.h"

#define LOG(format, ...) printf("I [executorch:runner.c] " format "\n", ##__VA_ARGS__)

struct tensor { int32_t shape[6], element_size, offset, region; };
struct tensors { int32_t count; struct tensor each[]; };

static char *const program = (char *)0x71000000;
static char scratch[1 << 20] IN_SRAM;
static size_t program_size;

static void *block(const char *name) {
    char padded[16] = {0};
    strcpy(padded, name);
    char *blob = memmem(program, program_size, "vela_bin_stream", 16);
    return (char *)memmem(blob, program_size, padded, 16) + 32;
}

static size_t transfer(const char *path, const char *mode, void *data, size_t size) {
    FILE *file = fopen(path, mode);
    size = *mode == 'r' ? fread(data, 1, size, file) : fwrite(data, 1, size, file);
    fclose(file);
    return size;
}

static size_t size_of(const struct tensor *tensor) {
    size_t size = tensor->element_size;
    for (int i = 0; i < 6; i++) size *= tensor->shape[i];
    return size;
}

/* The command line is: runner -m PROGRAM -o STEM -i INPUT -i INPUT ... */
int main(int argc, char **argv) {
    LOG("Reading %s", argv[2]);
    program_size = transfer(argv[2], "rb", program, 1 << 24);
    struct tensors *inputs = block("inputs"), *outputs = block("outputs");
    for (int i = 0; i < inputs->count; i++)
        transfer(argv[6 + 2 * i], "rb", scratch + inputs->each[i].offset, size_of(inputs->each + i));
    const void *bases[] = {block("weight_data"), scratch};
    WORD(0xE0003E04) = 4; /* The cycle counter starts again. */
    if (run_payload(block("cmd_data"), bases, 2)) return 1;
    LOG("Inference runtime: %lu CPU cycles total", WORD(0xE000307C));
    for (int i = 0; i < outputs->count; i++) {
        char path[32];
        sprintf(path, "%s-%d.bin", argv[4], i);
        transfer(path, "wb", scratch + outputs->each[i].offset, size_of(outputs->each + i));
    }
    LOG("Program complete, exiting.");
    return 0;
}
