/* A stand-in for libn2cube.so. STANDIN_BOARD names the folder that stands for the board's root.
 *
 * It reads a kernel's sections as the real one does. A node's code is one word: whether ReLU follows.
 * Every node is a convolution of stride 1 that keeps the height and width.
 */
#include <elf.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>
#include <unistd.h>

typedef struct { int32_t role, height, width, channels, offset, size, bits, fix, rest[5]; } Tensor;
typedef struct { int32_t offset, size, bits, fix, name, align, height, width, inputs, outputs; } Parameter;
typedef struct { const char *name; Tensor *input, *output; int32_t relu; Parameter *bias, *weights; } Node;
typedef struct { char name[256]; int32_t *metadata; int8_t *parameters; Node *nodes; } Kernel;
typedef struct { Kernel *kernel; int8_t *memory; long long microseconds; } Task;

static int is_open;

static void die(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("[DNNDK] ", stderr);
    vfprintf(stderr, format, arguments);
    fputs("\n", stderr);
    exit(-1);
}

static const char *on_board(const char *path) {
    static char whole[4096];
    snprintf(whole, sizeof whole, "%s%s", getenv("STANDIN_BOARD"), path);
    return whole;
}

static int has_fault(const char *name) {
    const char *fault = getenv("STANDIN_FAULT");
    return fault && !strcmp(fault, name);
}

static char *read_whole(const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file) return NULL;
    fseek(file, 0, SEEK_END);
    long size = ftell(file);
    char *content = calloc(size + 1, 1);
    rewind(file);
    if (fread(content, 1, size, file) != (size_t)size) abort();
    fclose(file);
    return content;
}

#define FIND_SECTION(Header, Section) do { \
    Header *header = (Header *)elf; \
    Section *sections = (Section *)(elf + header->e_shoff); \
    for (int i = 0; i < header->e_shnum; i++) \
        if (!strcmp(elf + sections[header->e_shstrndx].sh_offset + sections[i].sh_name, name)) \
            return memcpy(malloc(sections[i].sh_size), elf + sections[i].sh_offset, sections[i].sh_size); \
} while (0)

static void *section(char *elf, const char *part, const char *kernel) {
    char name[512];
    snprintf(name, sizeof name, ".deephi.%s.%s", part, kernel);
    if (elf && elf[EI_CLASS] == ELFCLASS32) FIND_SECTION(Elf32_Ehdr, Elf32_Shdr);
    else if (elf) FIND_SECTION(Elf64_Ehdr, Elf64_Shdr);
    die("Fail to load DPU kernel: %s, check if: \n    1- Specified DPU Kernel name \"%s\" is right.", kernel, kernel);
    return NULL;
}

static void count_jobs(int scheduled, int finished) {
    long before[2] = {0, 0};
    char text[256], fresh[4096];
    char *info = read_whole(on_board("/proc/dpu_info"));
    sscanf(info, "[DPU Debug Info] Debug level : 9 Core 0 schedule : %ld Core 0 interrupt: %ld", before, before + 1);
    free(info);
    int size = sprintf(text, "[DPU Debug Info]\nDebug level\t: 9\nCore 0 schedule : %ld\nCore 0 interrupt: %ld\n",
                       before[0] + scheduled, before[1] + finished);
    strcpy(fresh, on_board("/proc/.dpu_info"));
    int file = open(fresh, O_WRONLY | O_CREAT | O_TRUNC, 0644);
    if (write(file, text, size) != size || close(file) || rename(fresh, on_board("/proc/dpu_info"))) abort();
}

int pyc_dpuOpen(void) {
    if (access(on_board("/dev/dpu"), R_OK | W_OK)) die("fail to open DPU device and exit ...");
    is_open = 1;
    return 0;
}

static void check_configuration(const char *name, int32_t *wanted) {
    static const struct { int offset; const char *name; } switches[] = {
        {0x84, "Channel Augmentation"}, {0x9c, "Conv+Leakyrelu"}, {0xa0, "Conv+Relu6"}, {0xb8, "Average Pool"}};
    const char *start = "DPU configuration mismatch for kernel";
    int32_t *present = (int32_t *)read_whole(on_board("/registers"));
    int sizes[2];
    for (int side = 0; side < 2; side++) {
        int32_t *words = side ? present : wanted;
        sizes[side] = 2 * words[0x48 / 4] * words[0x4c / 4] * words[0x50 / 4];
    }
    if (sizes[0] != sizes[1])
        die("%s %s - parameter: DPU Arch, DPU kernel: B%d, DPU IP: B%d.", start, name, sizes[0], sizes[1]);
    for (int i = 0; i < 4; i++) {
        int at = switches[i].offset / 4;
        if (wanted[at] != present[at])
            die("%s %s - parameter: %s, DPU kernel: %s, DPU IP: %s.", start, name, switches[i].name,
                wanted[at] ? "Enabled" : "Disabled", present[at] ? "Enabled" : "Disabled");
    }
}

Kernel *pyc_dpuLoadKernel(const char *name) {
    if (!is_open) die("DPU device is not opened.");
    if (has_fault("memory")) die("Failure of DPU memory space used out.");
    char path[512];
    int length = strlen(name);
    if (length > 2 && name[length - 2] == '_' && name[length - 1] >= '0' && name[length - 1] <= '9') length -= 2;
    snprintf(path, sizeof path, "./libdpumodel%.*s.so", length, name);
    char *elf = read_whole(path);

    Kernel *kernel = calloc(1, sizeof *kernel);
    snprintf(kernel->name, sizeof kernel->name, "%s", name);
    kernel->metadata = section(elf, "metadata", name);
    kernel->parameters = section(elf, "parameter", name);
    check_configuration(name, section(elf, "configurable", name));
    char *strings = section(elf, "strtab", name);
    Tensor *tensors = section(elf, "tensor", name);
    int32_t *code = section(elf, "code", name), *word = section(elf, "node", name);
    kernel->nodes = calloc(kernel->metadata[3], sizeof(Node));
    for (Node *node = kernel->nodes; node < kernel->nodes + kernel->metadata[3]; node++) {
        node->name = strings + word[1];
        word += 5 + word[4];
        node->input = tensors + word[1];
        node->output = tensors + word[3];
        node->relu = code[word[5] / 4];
        node->bias = (Parameter *)(word + 10);
        node->weights = node->bias + 1;
        word += 32;
    }
    return kernel;
}

Task *pyc_dpuCreateTask(Kernel *kernel, int mode) {
    if (mode < 0 || mode > 2) die("Invalid mode for DPU task.");
    Task *task = calloc(1, sizeof *task);
    task->kernel = kernel;
    task->memory = calloc(kernel->metadata[5], 1);
    return task;
}

static void convolve(Task *task, Node *node) {
    Tensor *in = node->input, *out = node->output;
    Parameter *shape = node->weights;
    int8_t *source = task->memory + in->offset, *result = task->memory + out->offset;
    int8_t *weights = task->kernel->parameters + shape->offset, *bias = task->kernel->parameters + node->bias->offset;
    int fix = in->fix + shape->fix, shift = fix - out->fix;
    for (int y = 0; y < out->height; y++) for (int x = 0; x < out->width; x++) for (int o = 0; o < out->channels; o++) {
        int32_t sum = bias[o] * (1 << (fix - node->bias->fix));
        for (int v = 0; v < shape->height; v++) for (int u = 0; u < shape->width; u++) {
            int row = y + v - shape->height / 2, column = x + u - shape->width / 2;
            if (row < 0 || row >= in->height || column < 0 || column >= in->width) continue;
            for (int c = 0; c < in->channels; c++)
                sum += source[(row * in->width + column) * in->channels + c]
                       * weights[((o * shape->height + v) * shape->width + u) * in->channels + c];
        }
        sum = (sum + (1 << (shift - 1))) >> shift;
        int least = node->relu ? 0 : -128;
        *result++ = sum < least ? least : sum > 127 ? 127 : sum;
    }
}

static long long now_us(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000LL + time.tv_nsec / 1000;
}

int pyc_dpuRunTask(Task *task) {
    Kernel *kernel = task->kernel;
    if (has_fault("hang")) {
        count_jobs(1, 0);
        die("DPU timeout while execute DPU Task:%s", kernel->name);
    }
    long long began = now_us();
    for (int i = 0; i < kernel->metadata[3]; i++) convolve(task, kernel->nodes + i);
    task->microseconds = now_us() - began;
    /* dnnc gives the input's memory to later layers. */
    memset(task->memory + kernel->nodes->input->offset, 0x55, kernel->nodes->input->size);
    if (!has_fault("bypass")) count_jobs(1, 1);
    return 0;
}

long long pyc_dpuGetTaskProfile(Task *task) { return task->microseconds; }

static Tensor *tensor_of(Task *task, const char *name, int index, int is_output) {
    Kernel *kernel = task->kernel;
    for (Node *node = kernel->nodes; node < kernel->nodes + kernel->metadata[3]; node++) {
        if (strcasecmp(node->name, name)) continue;
        if (index) die("Invalid tensor index %d for Node %s.", index, name);
        return is_output ? node->output : node->input;
    }
    die("Invalid Node name %s specified for DPU kernel %s.", name, kernel->name);
    return NULL;
}

static float power_of_two(int exponent) { return exponent < 0 ? 1.0f / (1 << -exponent) : 1 << exponent; }

#define GETTER(type, name, is_output, value) type pyc_dpuGet##name(Task *task, const char *node, int index) { \
    Tensor *tensor = tensor_of(task, node, index, is_output); \
    return value; \
}
#define GETTERS(side, is_output) \
    GETTER(int, side##TensorSize, is_output, tensor->size) \
    GETTER(int, side##TensorHeight, is_output, tensor->height) \
    GETTER(int, side##TensorWidth, is_output, tensor->width) \
    GETTER(int, side##TensorChannel, is_output, tensor->channels) \
    GETTER(float, side##TensorScale, is_output, power_of_two(is_output ? -tensor->fix : tensor->fix))
GETTERS(Input, 0)
GETTERS(Output, 1)

static int8_t *memory_of(Task *task, const char *node, int count, int index, int is_output) {
    Tensor *tensor = tensor_of(task, node, index, is_output);
    if (count != tensor->size) die("Invalid size %d for the tensor of Node %s.", count, node);
    return task->memory + tensor->offset;
}

int pyc_dpuSetInputTensorInHWCInt8(Task *task, const char *node, int8_t *data, int count, int index) {
    memcpy(memory_of(task, node, count, index, 0), data, count);
    return 0;
}

int pyc_dpuSetInputTensorInHWCFP32(Task *task, const char *node, float *data, int count, int index) {
    int8_t *memory = memory_of(task, node, count, index, 0);
    for (int i = 0; i < count; i++) {
        int value = data[i] * pyc_dpuGetInputTensorScale(task, node, index);
        if (value < -128 || value > 127) die("Invalid pixel value of input tensor: %d", value);
        memory[i] = value;
    }
    return 0;
}

int pyc_dpuGetOutputTensorInHWCInt8(Task *task, const char *node, int8_t *data, int count, int index) {
    memcpy(data, memory_of(task, node, count, index, 1), count);
    return 0;
}
