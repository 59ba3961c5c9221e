/* Stands in for ExecuTorch's runner, for a program that is one delegate with quantized I/O. */
#include "delegate.h"

#define LOG(format, ...) printf("I [executorch:runner.c] " format "\n", ##__VA_ARGS__)

static size_t transfer(const char *path, const char *mode, void *data, size_t size) {
    FILE *file = fopen(path, mode);
    size = *mode == 'r' ? fread(data, 1, size, file) : fwrite(data, 1, size, file);
    fclose(file);
    return size;
}

/* The command line is: runner -m PROGRAM -o STEM -i INPUT -i INPUT ... */
int main(int argc, char **argv) {
    LOG("Reading %s", argv[2]);
    program = (char *)0x71000000;
    program_size = transfer(argv[2], "rb", (char *)program, 1 << 24);
    struct tensors *inputs = block("inputs"), *outputs = block("outputs");
    for (int i = 0; i < inputs->count; i++)
        transfer(argv[6 + 2 * i], "rb", scratch + inputs->each[i].offset, size_of(inputs->each + i));
    WORD(0xE0003E04) = 4; /* The cycle counter starts again. */
    if (invoke()) return 1;
    LOG("Inference runtime: %lu CPU cycles total", WORD(0xE000307C));
    for (int i = 0; i < outputs->count; i++) {
        char path[32];
        sprintf(path, "%s-%d.bin", argv[4], i);
        transfer(path, "wb", scratch + outputs->each[i].offset, size_of(outputs->each + i));
    }
    LOG("Program complete, exiting.");
    return 0;
}
