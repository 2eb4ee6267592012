#include "survey.h"

#include "bytes.h"

enum { WINDOW_BYTES = 256 * 1024 };

typedef struct {
    const pl_file *file;
    int64_t limit_bytes;
    int64_t position; /* Of the first byte of `content`. */
    pl_buffer content;
} window;

/* Sets `*data` to the bytes asked for, or to NULL if they pass the limit or the file's end. */
static pl_status fetch(window *window, int64_t position, int64_t size_bytes, const uint8_t **data,
                       pl_error *error) {
    pl_buffer *content = &window->content;
    *data = NULL;
    if (size_bytes > window->limit_bytes - position)
        return PL_OK;
    if (position + size_bytes > window->position + (int64_t)content->size_bytes) {
        size_t wanted =
            (size_t)pl_min(pl_max(size_bytes, WINDOW_BYTES), window->limit_bytes - position);
        window->position = position;
        content->size_bytes = 0;
        if (!pl_buffer_reserve(content, wanted))
            return pl_fail_memory(error);
        PL_TRY(pl_file_read(window->file, content->data, wanted, position, &content->size_bytes,
                            error));
        if ((int64_t)content->size_bytes < size_bytes)
            return PL_OK;
    }
    *data = content->data + (position - window->position);
    return PL_OK;
}

static pl_status survey_window(window *window, const pl_survey *survey, pl_summary *summary,
                               pl_entries *entries, pl_error *error) {
    for (;;) {
        const uint8_t *data;
        pl_batch batch;
        PL_TRY(fetch(window, summary->size_bytes, PL_BATCH_HEADER_BYTES, &data, error));
        if (!data || pl_batch_parse(data, &batch) ||
            pl_batch_check_place(&batch, summary->next_offset))
            return PL_OK;
        if (batch.producer_id == PL_CONDITIONAL_PRODUCER &&
            summary->size_bytes + batch.size_bytes > survey->committed_bytes)
            return PL_OK;
        PL_TRY(fetch(window, summary->size_bytes, batch.size_bytes, &data, error));
        if (!data || !pl_batch_crc_matches(data, &batch))
            return PL_OK;
        if (!pl_summary_add(summary, &batch, survey->interval_bytes, entries))
            return pl_fail_memory(error);
        /* A header gives the lowest time only of a lone record. */
        pl_summary_note_arrival(summary, survey->arrival_ms,
                                batch.records == 1 ? batch.max_timestamp : -1);
    }
}

pl_status pl_survey_segment(const pl_file *log, const pl_survey *survey, pl_summary *summary,
                            pl_entries *entries, pl_error *error) {
    window window = {
        .file = log, .limit_bytes = survey->limit_bytes, .position = summary->size_bytes};
    pl_status status = survey_window(&window, survey, summary, entries, error);
    pl_buffer_free(&window.content);
    return status;
}
