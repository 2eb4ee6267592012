/* One record inside a batch.
 *
 *   size of the rest, attributes (one byte), timestamp delta, offset delta, key, value,
 *   header count, then a name and a value for each header
 *
 * Numbers are zigzag varints. A string is its length and its bytes; length -1 is null. */
#pragma once

#include "bytes.h"

typedef struct {
    const uint8_t *data;
    int64_t length; /* -1 is null. */
} pl_span;

/* Points into memory that it does not own. */
typedef struct {
    int64_t offset;
    int64_t timestamp;
    pl_span key;
    pl_span value;
    pl_span headers; /* Encoded, from the count on. Empty when there are none. */
} pl_record;

static inline bool pl_get_span(const uint8_t **at, const uint8_t *end, pl_span *span) {
    if (!pl_get_varint(at, end, &span->length) || span->length < -1 || span->length > end - *at)
        return false;
    span->data = *at;
    *at += span->length > 0 ? span->length : 0;
    return true;
}

static inline uint8_t *pl_put_bytes(uint8_t *at, pl_span span) {
    if (span.length <= 0)
        return at;
    memcpy(at, span.data, (size_t)span.length);
    return at + span.length;
}

static inline uint8_t *pl_put_span(uint8_t *at, pl_span span) {
    return pl_put_bytes(pl_put_varint(at, span.length), span);
}

static inline size_t pl_span_size(pl_span span) {
    return pl_varint_size(span.length) + (size_t)pl_max(span.length, 0);
}

static inline bool pl_span_equals(pl_span a, pl_span b) {
    return a.length == b.length && (a.length <= 0 || !memcmp(a.data, b.data, (size_t)a.length));
}

static inline bool pl_get_header(const uint8_t **at, const uint8_t *end, pl_span *name,
                                 pl_span *value) {
    return pl_get_span(at, end, name) && name->length >= 0 && pl_get_span(at, end, value);
}

static inline bool pl_headers_fit(const uint8_t *at, const uint8_t *end) {
    int64_t count;
    if (!pl_get_varint(&at, end, &count) || count < 0)
        return false;
    for (pl_span name, value; count > 0; count--)
        if (!pl_get_header(&at, end, &name, &value))
            return false;
    return at == end;
}

/* From the attributes to the end of the key. */
static inline bool pl_get_head(const uint8_t **at, const uint8_t *end, pl_record *record) {
    ++*at;
    return pl_get_varint(at, end, &record->timestamp) && pl_get_varint(at, end, &record->offset) &&
           pl_get_span(at, end, &record->key);
}

/* The same in one step, for the usual head: deltas that are not negative, and numbers of one byte,
 * or two for the offset's delta in a long batch. False, without advancing, for any other. */
static inline bool pl_get_small_head(const uint8_t **at, const uint8_t *end, pl_record *record) {
    uint32_t head;
    if (end - *at <= (int64_t)sizeof head)
        return false;
    memcpy(&head, *at, sizeof head);
    const uint8_t *key = *at + sizeof head;
    record->timestamp = head >> 9 & 0x3f;
    record->offset = head >> 17 & 0x3f;
    uint32_t misfit = head & 0x80018100, length = head >> 24;
    if (head & 0x00800000) {
        record->offset |= length << 6;
        length = *key++;
    }
    int64_t key_bytes = length >> 1;
    bool is_null = length == 1;
    if (__builtin_expect(misfit || (!is_null && length & 0x81) || key_bytes > end - key, 0))
        return false;
    record->key = (pl_span){key, is_null ? -1 : key_bytes};
    *at = key + key_bytes;
    return true;
}

/* Decode the record at `*at` and step past it. Its offset and timestamp are left as deltas.
 * False unless every size and count fits exactly. */
__attribute__((always_inline)) static inline bool
pl_get_record(const uint8_t **at, const uint8_t *end, pl_record *record) {
    const uint8_t *next = *at;
    int64_t size_bytes;
    if (!pl_get_varint(&next, end, &size_bytes) || size_bytes < 1 || size_bytes > end - next)
        return false;
    end = next + size_bytes;
    *at = end;
    if (!(pl_get_small_head(&next, end, record) || pl_get_head(&next, end, record)) ||
        !pl_get_span(&next, end, &record->value))
        return false;
    bool has_none = end - next == 1 && *next == 0;
    record->headers = (pl_span){next, has_none ? 0 : end - next};
    return has_none || pl_headers_fit(next, end);
}
