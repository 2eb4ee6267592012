/* The instruction takes three cycles but can start every cycle, so long inputs run as three
 * lanes side by side. A CRC is linear: the register after lanes A and B is A's register advanced
 * over len(B) zeros, xor B's register from zero. Tables do that advance for two lane lengths. */
#include "crc32c.h"

#include <string.h>

#include "linux.h"

#define POLYNOMIAL 0x82f63b78u

static uint32_t slices[8][256];

static uint32_t advance_byte(uint32_t state, uint8_t byte) {
    return slices[0][(state ^ byte) & 0xff] ^ state >> 8;
}

static inline uint64_t load_word(const uint8_t *at) {
    uint64_t word;
    memcpy(&word, at, sizeof word);
    return word;
}

uint32_t pl_crc32c_portable(uint32_t crc, const void *data, size_t size_bytes) {
    const uint8_t *at = data;
    uint32_t state = ~crc;
    for (; size_bytes >= 8; at += 8, size_bytes -= 8) {
        uint64_t word = load_word(at) ^ state;
        state = 0;
        for (int i = 0; i < 8; i++)
            state ^= slices[7 - i][word >> 8 * i & 0xff];
    }
    while (size_bytes--)
        state = advance_byte(state, *at++);
    return ~state;
}

#if defined(__x86_64__)
#include <nmmintrin.h>
#define HARDWARE __attribute__((target("sse4.2")))
#define STEP_WORD(state, word) _mm_crc32_u64(state, word)
#define STEP_BYTE(state, byte) _mm_crc32_u8(state, byte)
#elif defined(__aarch64__) && defined(__clang__)
#define HARDWARE __attribute__((target("crc")))
#define STEP_WORD(state, word) __builtin_arm_crc32cd((uint32_t)(state), word)
#define STEP_BYTE(state, byte) __builtin_arm_crc32cb(state, byte)
#elif defined(__aarch64__)
#define HARDWARE __attribute__((target("+crc")))
#define STEP_WORD(state, word) __builtin_aarch64_crc32cx((uint32_t)(state), word)
#define STEP_BYTE(state, byte) __builtin_aarch64_crc32cb(state, byte)
#endif

#ifdef HARDWARE
enum { LONG_LANE_BYTES = 320, SHORT_LANE_BYTES = 32 };
typedef uint32_t zero_run[4][256];
static zero_run long_run, short_run;

static void tabulate_zero_run(zero_run run, size_t size_bytes) {
    for (int bit = 0; bit < 32; bit++) {
        uint32_t state = 1u << bit;
        for (size_t i = 0; i < size_bytes; i++)
            state = advance_byte(state, 0);
        for (int byte = 0; byte < 256; byte++)
            if (byte >> bit % 8 & 1)
                run[bit / 8][byte] ^= state;
    }
}

static inline uint32_t advance_zeros(zero_run run, uint32_t state) {
    return run[0][state & 0xff] ^ run[1][state >> 8 & 0xff] ^ run[2][state >> 16 & 0xff] ^
           run[3][state >> 24];
}

HARDWARE static inline uint32_t three_lanes(uint32_t state, const uint8_t *at, size_t lane_bytes,
                                            zero_run run) {
    uint64_t first = state, second = 0, third = 0;
    for (size_t i = 0; i < lane_bytes; i += 8) {
        first = STEP_WORD(first, load_word(at + i));
        second = STEP_WORD(second, load_word(at + lane_bytes + i));
        third = STEP_WORD(third, load_word(at + 2 * lane_bytes + i));
    }
    state = advance_zeros(run, (uint32_t)first) ^ (uint32_t)second;
    return advance_zeros(run, state) ^ (uint32_t)third;
}

HARDWARE static uint32_t crc32c_hardware(uint32_t crc, const void *data, size_t size_bytes) {
    const uint8_t *at = data;
    uint32_t state = ~crc;
    for (; size_bytes >= 3 * LONG_LANE_BYTES; size_bytes -= 3 * LONG_LANE_BYTES) {
        state = three_lanes(state, at, LONG_LANE_BYTES, long_run);
        at += 3 * LONG_LANE_BYTES;
    }
    for (; size_bytes >= 3 * SHORT_LANE_BYTES; size_bytes -= 3 * SHORT_LANE_BYTES) {
        state = three_lanes(state, at, SHORT_LANE_BYTES, short_run);
        at += 3 * SHORT_LANE_BYTES;
    }
    for (; size_bytes >= 8; at += 8, size_bytes -= 8)
        state = (uint32_t)STEP_WORD(state, load_word(at));
    while (size_bytes--)
        state = STEP_BYTE(state, *at++);
    return ~state;
}
#endif

static uint32_t (*chosen)(uint32_t, const void *, size_t) = pl_crc32c_portable;

__attribute__((constructor)) static void choose_implementation(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t state = byte;
        for (int bit = 0; bit < 8; bit++)
            state = state >> 1 ^ (state & 1 ? POLYNOMIAL : 0);
        slices[0][byte] = state;
    }
    for (int slice = 1; slice < 8; slice++)
        for (int byte = 0; byte < 256; byte++)
            slices[slice][byte] = advance_byte(slices[slice - 1][byte], 0);
#ifdef HARDWARE
    if (pl_cpu_has_crc32c()) {
        tabulate_zero_run(long_run, LONG_LANE_BYTES);
        tabulate_zero_run(short_run, SHORT_LANE_BYTES);
        chosen = crc32c_hardware;
    }
#endif
}

uint32_t pl_crc32c(uint32_t crc, const void *data, size_t size_bytes) {
    return chosen(crc, data, size_bytes);
}
