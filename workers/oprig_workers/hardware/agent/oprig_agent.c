/* Answers a worker's requests. oprig's manual describes the protocol, in docs/agent.md. */
#include "oprig_agent.h"

#include <string.h>

#include "ethosu_driver.h"
#include "pmu_ethosu.h"

#if defined(ETHOSU55)
#define PRODUCT 55
#elif defined(ETHOSU65)
#define PRODUCT 65
#elif defined(ETHOSU85)
#define PRODUCT 85
#else
#error "Define ETHOSU55, ETHOSU65 or ETHOSU85, as for Arm's driver."
#endif

/* Older drivers lack these two, which only add detail to a fault. */
uint32_t ETHOSU_PMU_Get_STATUS(struct ethosu_driver *driver) __attribute__((weak));
uint32_t ETHOSU_PMU_Get_QREAD(struct ethosu_driver *driver) __attribute__((weak));

enum { VERSION = 1, BLOCK = 4096, MOST_BLOCKS = 64, MOST_NAME = 48, REGIONS = 3 };
enum { END = 0xC0, ESCAPE = 0xDB, ESCAPED_END = 0xDC, ESCAPED_ESCAPE = 0xDD };
enum { HELLO = 1, CLAIM, RELEASE, WRITE, FILL, READ, CHECKSUMS, RUN, REPLY = 0x80 };
enum { OK, WORKING, DAMAGED, NOT_HELD, BAD_REQUEST, STORE_FAILED, REFUSED, NPU_FAULT };
enum { ARENA, CONSTANTS, CACHE, MEMORIES };
/* A header is a kind, a session and a sequence number. A span is a memory, an offset and a size. */
enum { HEADER = 9, SPAN = 9, CHECK = 4 };

struct span {
    uint8_t *start;
    uint32_t size;
};

static const struct oprig_board *board;
static const struct oprig_memory *memories[MEMORIES];
static uint8_t log2_macs;

static uint8_t frame[HEADER + SPAN + BLOCK + CHECK];
static uint32_t sent_crc;

/* One session holds the board at a time. A reset ends it, and so the worker learns of one. */
static uint32_t session, sequence, holder, activity;

static struct {
    struct ethosu_driver *driver; /* This is set while the NPU works. */
    uint64_t addresses[REGIONS];
    size_t sizes[REGIONS];
    struct span regions[REGIONS];
    uint32_t sequence;
    uint8_t outcome;
    uint32_t status, position, active_cycles;
    uint64_t cycles;
} job;

/* This is zlib's CRC-32, four bits at a time. */
static uint32_t crc_step(uint32_t crc, uint8_t byte) {
    static const uint32_t table[16] = {
        0x00000000, 0x1DB71064, 0x3B6E20C8, 0x26D930AC, 0x76DC4190, 0x6B6B51F4,
        0x4DB26158, 0x5005713C, 0xEDB88320, 0xF00F9344, 0xD6D6A3E8, 0xCB61B38C,
        0x9B64C2B0, 0x86D3D2D4, 0xA00AE278, 0xBDBDF21C};
    crc ^= byte;
    crc = (crc >> 4) ^ table[crc & 15];
    return (crc >> 4) ^ table[crc & 15];
}

static uint32_t crc_of(const uint8_t *data, uint32_t size) {
    uint32_t crc = UINT32_MAX;
    while (size--) crc = crc_step(crc, *data++);
    return ~crc;
}

static uint32_t word_at(const uint8_t *at) {
    return at[0] | (uint32_t)at[1] << 8 | (uint32_t)at[2] << 16 | (uint32_t)at[3] << 24;
}

static void put(uint8_t byte) {
    sent_crc = crc_step(sent_crc, byte);
    if (byte == END || byte == ESCAPE) {
        oprig_port_send(ESCAPE);
        byte = byte == END ? ESCAPED_END : ESCAPED_ESCAPE;
    }
    oprig_port_send(byte);
}

static void put_word(uint32_t word) {
    for (int shift = 0; shift < 32; shift += 8) put((uint8_t)(word >> shift));
}

static void begin(uint8_t kind, uint32_t to, uint32_t number, uint8_t outcome) {
    /* This parts the reply from whatever else the firmware has printed. */
    oprig_port_send(END);
    sent_crc = UINT32_MAX;
    put((uint8_t)(kind | REPLY));
    put_word(to);
    put_word(number);
    put(outcome);
}

static void begin_reply(uint8_t outcome) {
    begin(frame[0], word_at(frame + 1), word_at(frame + 5), outcome);
}

static void finish(void) {
    put_word(~sent_crc);
    oprig_port_send(END);
}

static void reply(uint8_t outcome) {
    begin_reply(outcome);
    finish();
}

/* Returns false for a span that is not within the memory that the port has given. */
static bool read_span(const uint8_t *at, struct span *span) {
    if (at[0] >= MEMORIES) return false;
    const struct oprig_memory *memory = memories[at[0]];
    uint32_t offset = word_at(at + 1);
    span->size = word_at(at + 5);
    if (!memory->size || offset > memory->size || span->size > memory->size - offset) return false;
    span->start = memory->start + offset;
    return true;
}

/* The driver resets an NPU that is still working when it is released. */
static void release_npu(void) {
    if (!job.driver) return;
    ETHOSU_PMU_Disable(job.driver);
    ethosu_release_driver(job.driver);
    job.driver = NULL;
    for (int i = 1; i < REGIONS; i++)
        if (job.sizes[i]) oprig_port_invalidate_cache(job.regions[i].start, job.sizes[i]);
}

static void report_job(void) {
    begin(RUN, session, job.sequence, job.driver ? WORKING : job.outcome);
    put_word(job.status);
    put_word(job.position);
    put_word((uint32_t)job.cycles);
    put_word((uint32_t)(job.cycles >> 32));
    put_word(job.active_cycles);
    finish();
}

static void start_counters(struct ethosu_driver *driver) {
    /* This also keeps the NPU powered, so that its counters outlast the job. */
    ETHOSU_PMU_Enable(driver);
    ETHOSU_PMU_PMCCNTR_CFG_Set_Start_Event(driver, ETHOSU_PMU_NPU_ACTIVE);
    ETHOSU_PMU_PMCCNTR_CFG_Set_Stop_Event(driver, ETHOSU_PMU_NPU_IDLE);
    ETHOSU_PMU_Set_EVTYPER(driver, 0, ETHOSU_PMU_NPU_ACTIVE);
    ETHOSU_PMU_CNTR_Enable(driver, ETHOSU_PMU_CCNT_Msk | ETHOSU_PMU_CNT1_Msk);
    ETHOSU_PMU_CYCCNT_Reset(driver);
    ETHOSU_PMU_EVCNTR_ALL_Reset(driver);
}

/* The request has the driver's payload, and then the weights, the scratch and the fast scratch. */
static void start_job(const uint8_t *body) {
    struct span payload;
    memset(&job, 0, sizeof job);
    job.sequence = sequence;
    job.outcome = BAD_REQUEST;
    if (!read_span(body, &payload) || payload.size > INT32_MAX) return;
    for (int i = 0; i < REGIONS; i++) {
        if (!read_span(body + SPAN * (i + 1), &job.regions[i])) return;
        job.addresses[i] = (uintptr_t)job.regions[i].start;
        job.sizes[i] = job.regions[i].size;
    }
    job.outcome = REFUSED;
    if (!(job.driver = ethosu_reserve_driver())) return;
    start_counters(job.driver);
    if (ethosu_invoke_async(job.driver, payload.start, (int)payload.size, job.addresses, job.sizes,
                            REGIONS, NULL) < 0)
        release_npu();
}

/* The registers are read first, as the driver resets an NPU that has faulted. */
static void end_job(void) {
    if (ETHOSU_PMU_Get_STATUS) job.status = ETHOSU_PMU_Get_STATUS(job.driver);
    if (ETHOSU_PMU_Get_QREAD) job.position = ETHOSU_PMU_Get_QREAD(job.driver);
    job.cycles = ETHOSU_PMU_Get_CCNTR(job.driver);
    job.active_cycles = ETHOSU_PMU_Get_EVCNTR(job.driver, 0);
    job.outcome = ethosu_wait(job.driver, true) == 0 ? OK : NPU_FAULT;
    release_npu();
    report_job();
}

static void say_hello(void) {
    begin_reply(OK);
    put(VERSION);
    put(board->silicon);
    put(PRODUCT);
    put(log2_macs);
    put_word(board->npu_hz);
    put_word(session ? holder : 0);
    put_word(activity);
    for (int i = 0; i < MEMORIES; i++) {
        put_word(memories[i]->size);
        put((uint8_t)memories[i]->kind);
    }
    for (int i = 0; board->name && i < MOST_NAME && board->name[i]; i++)
        put((uint8_t)board->name[i]);
    finish();
}

/* A claim holds only if nobody has used the board since the hello that it goes by. */
static void claim(uint32_t from, const uint8_t *body) {
    if (from != session && word_at(body + 4) == activity) {
        release_npu();
        session = from;
        sequence = word_at(frame + 5);
        holder = word_at(body);
        activity++;
    }
    reply(from == session ? OK : NOT_HELD);
}

/* What is written goes straight to memory, so no line of the cache is dirty when the NPU starts. */
static uint8_t write_span(uint8_t memory, struct span span, const uint8_t *data) {
    if (memory == CONSTANTS && board->store) {
        if (!board->store(span.start, data, span.size)) return STORE_FAILED;
        oprig_port_invalidate_cache(span.start, span.size);
    } else {
        memcpy(span.start, data, span.size);
        oprig_port_clean_cache(span.start, span.size);
    }
    return OK;
}

static void send_checksums(struct span span) {
    /* The NPU sees memory, and not what the cache remembers of it. */
    oprig_port_clean_cache(span.start, span.size);
    oprig_port_invalidate_cache(span.start, span.size);
    begin_reply(OK);
    for (uint32_t at = 0; at < span.size; at += BLOCK)
        put_word(crc_of(span.start + at, span.size - at < BLOCK ? span.size - at : BLOCK));
    finish();
}

/* Each of these requests may be repeated, with no harm. */
static void access_memory(uint8_t kind, const uint8_t *body, uint32_t size) {
    struct span span;
    if (job.driver || size < SPAN || !read_span(body, &span)) {
        reply(BAD_REQUEST);
    } else if (kind == WRITE && size - SPAN == span.size) {
        reply(write_span(body[0], span, body + SPAN));
    } else if (kind == FILL && size == SPAN + 1 && body[0] != CONSTANTS) {
        memset(span.start, body[SPAN], span.size);
        oprig_port_clean_cache(span.start, span.size);
        reply(OK);
    } else if (kind == READ && size == SPAN && span.size <= BLOCK) {
        begin_reply(OK);
        for (uint32_t at = 0; at < span.size; at++) put(span.start[at]);
        finish();
    } else if (kind == CHECKSUMS && size == SPAN && span.size <= MOST_BLOCKS * BLOCK) {
        send_checksums(span);
    } else {
        reply(BAD_REQUEST);
    }
}

static void serve_session(uint8_t kind, uint32_t number, const uint8_t *body, uint32_t size) {
    bool is_new = number > sequence;
    /* A late copy of an earlier request could undo a later one. */
    if (number < sequence) return;
    sequence = number;
    activity++;
    if (kind == RELEASE) {
        release_npu();
        session = 0;
        reply(OK);
    } else if (kind == RUN && size == SPAN * (REGIONS + 1) && is_new && !job.driver) {
        start_job(body);
        if (!job.driver) report_job();
    } else if (kind == RUN && !is_new && number == job.sequence) {
        /* A stream may write over its own inputs, so it never runs twice for one request. */
        report_job();
    } else {
        access_memory(kind, body, size);
    }
}

static void serve(uint32_t size) {
    if (size < HEADER + CHECK) return;
    if (size > sizeof frame || crc_of(frame, size - CHECK) != word_at(frame + size - CHECK)) {
        begin(0, 0, 0, DAMAGED);
        finish();
        return;
    }
    uint8_t kind = frame[0];
    uint32_t from = word_at(frame + 1);
    size -= HEADER + CHECK;
    /* A line that echoes brings our own replies back. */
    if (kind & REPLY) return;
    if (kind == HELLO) {
        say_hello();
    } else if (kind == CLAIM && from && size == 8) {
        claim(from, frame + HEADER);
    } else if (!from || from != session) {
        reply(NOT_HELD);
    } else {
        serve_session(kind, word_at(frame + 5), frame + HEADER, size);
    }
}

static void receive(uint8_t byte) {
    static uint32_t size;
    static bool is_escaped;
    bool was_escaped = is_escaped;
    is_escaped = byte == ESCAPE;
    if (byte == END) {
        serve(size);
        size = 0;
    } else if (byte != ESCAPE && size <= sizeof frame) {
        if (was_escaped) byte = byte == ESCAPED_END ? END : byte == ESCAPED_ESCAPE ? ESCAPE : byte;
        /* The size goes one past the buffer's, which marks a frame that is too long. */
        if (size < sizeof frame) frame[size] = byte;
        size++;
    }
}

void oprig_agent_run(const struct oprig_board *given) {
    struct ethosu_hw_info hardware;
    struct ethosu_driver *driver = ethosu_reserve_driver();
    ethosu_get_hw_info(driver, &hardware);
    ethosu_release_driver(driver);
    log2_macs = (uint8_t)hardware.cfg.macs_per_cc;
    board = given;
    memories[ARENA] = &board->arena;
    memories[CONSTANTS] = &board->constants;
    memories[CACHE] = &board->cache;
    /* The line is served while the NPU works, which tells a long job from a board that hangs. */
    for (;;) {
        if (job.driver && job.driver->job.state != ETHOSU_JOB_RUNNING) end_job();
        int byte = oprig_port_receive(!job.driver);
        if (byte >= 0) receive((uint8_t)byte);
    }
}
