#include "journal_format.h"

#include "crc32c.h"

enum { LARGEST_RECORD_BYTES = 64 << 20 };
_Static_assert(sizeof(pl_journal_header) == 32 && sizeof(pl_journal_part) == 40,
               "the journal's layout is part of the format");

static uint32_t compute_crc(const uint8_t *record, size_t size_bytes) {
    return pl_crc32c(0, record + sizeof(uint32_t), size_bytes - sizeof(uint32_t));
}

void pl_journal_link(uint8_t *record, const pl_journal_chain *chain) {
    pl_journal_header *header = (pl_journal_header *)record;
    pl_journal_part *parts = (pl_journal_part *)(header + 1);
    for (uint32_t i = 0; i < header->parts; i++)
        parts[i].position += (uint32_t)chain->end;
    header->salt = chain->salt;
    header->previous_crc = chain->crc;
    header->crc = compute_crc(record, header->size_bytes);
}

static bool is_plausible(const pl_journal_header *header) {
    return header->size_bytes <= LARGEST_RECORD_BYTES &&
           sizeof *header + (uint64_t)header->parts * sizeof(pl_journal_part) <= header->size_bytes;
}

static bool parts_fit(const pl_journal_header *header, int64_t position) {
    const pl_journal_part *parts = (const pl_journal_part *)(header + 1);
    for (uint32_t i = 0; i < header->parts; i++)
        if (parts[i].from < 0 || parts[i].to < parts[i].from || parts[i].position < position ||
            (int64_t)parts[i].position + parts[i].to - parts[i].from >
                position + header->size_bytes)
            return false;
    return true;
}

/* `header` is zeroed where not even that is plausible. */
static pl_status read_record(const pl_file *file, const pl_journal_chain *chain,
                             pl_journal_header *header, pl_buffer *record, bool *valid,
                             pl_error *error) {
    size_t read_bytes;
    *valid = false;
    PL_TRY(pl_file_read(file, header, sizeof *header, chain->end, &read_bytes, error));
    if (read_bytes < sizeof *header || !is_plausible(header)) {
        *header = (pl_journal_header){0};
        return PL_OK;
    }
    if (!pl_buffer_reserve(record, header->size_bytes))
        return pl_fail_memory(error);
    PL_TRY(pl_file_read(file, record->data, header->size_bytes, chain->end, &read_bytes, error));
    *valid = read_bytes == header->size_bytes && !memcmp(record->data, header, sizeof *header) &&
             header->crc == compute_crc(record->data, read_bytes) &&
             header->previous_crc == chain->crc &&
             (chain->end == 0 || header->salt == chain->salt) &&
             parts_fit((const pl_journal_header *)record->data, chain->end);
    return PL_OK;
}

static pl_journal_chain chain_after(const pl_journal_chain *chain,
                                    const pl_journal_header *header) {
    return (pl_journal_chain){chain->end + header->size_bytes, header->salt, header->crc};
}

static pl_status read_chain(const pl_file *file, pl_journal_chain *chain, pl_buffer *parts,
                            pl_buffer *record, pl_error *error) {
    pl_journal_header header;
    for (bool valid;;) {
        PL_TRY(read_record(file, chain, &header, record, &valid, error));
        if (!valid)
            break;
        if (parts && !pl_buffer_append(parts, record->data + sizeof header,
                                       header.parts * sizeof(pl_journal_part)))
            return pl_fail_memory(error);
        *chain = chain_after(chain, &header);
    }
    /* A record from an earlier use has another salt, and its successors mean nothing. */
    if (header.size_bytes == 0 || (chain->end > 0 && header.salt != chain->salt))
        return PL_OK;
    pl_journal_chain beyond = chain_after(chain, &header);
    bool has_successor;
    PL_TRY(read_record(file, &beyond, &header, record, &has_successor, error));
    return has_successor ? pl_fail_corrupt(error, file->path, chain->end, "CRC mismatch") : PL_OK;
}

pl_status pl_journal_read(const pl_file *file, pl_journal_chain *chain, pl_buffer *parts,
                          pl_error *error) {
    pl_buffer record = {0};
    pl_status status = read_chain(file, chain, parts, &record, error);
    pl_buffer_free(&record);
    return status;
}

pl_status pl_journal_read_tables(const pl_file *file, int64_t end, pl_buffer *parts,
                                 pl_error *error) {
    pl_journal_header header;
    for (int64_t position = 0; position < end; position += header.size_bytes) {
        PL_TRY(pl_file_read_exactly(file, &header, sizeof header, position, error));
        if (!is_plausible(&header))
            return pl_fail_corrupt(error, file->path, position, "impossible record length");
        size_t table_bytes = header.parts * sizeof(pl_journal_part);
        if (!pl_buffer_reserve(parts, table_bytes + 1))
            return pl_fail_memory(error);
        PL_TRY(pl_file_read_exactly(file, parts->data + parts->size_bytes, table_bytes,
                                    position + (int64_t)sizeof header, error));
        parts->size_bytes += table_bytes;
    }
    return PL_OK;
}
