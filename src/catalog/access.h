/*
 * Running SQL on the incsync.* tables.  For use inside catalog/ only.
 */
#ifndef INCSYNC_CATALOG_ACCESS_H
#define INCSYNC_CATALOG_ACCESS_H

#include "common/query.h"

/* catalog_query(sql, first, ...) takes one or more text parameters, which may be NULL. */
#define TEXT_ARGUMENTS(...) \
	lengthof(((const char *[]){__VA_ARGS__})), (const char *[]) \
	{ \
		__VA_ARGS__ \
	}
#define catalog_query(sql, ...) catalog_query_array(sql, TEXT_ARGUMENTS(__VA_ARGS__))

/* The same for a SELECT, as of now rather than of the transaction's snapshot. */
#define catalog_read_latest(sql, ...) catalog_read_latest_array(sql, TEXT_ARGUMENTS(__VA_ARGS__))

extern TextRows *catalog_query_array(const char *sql, int nargs, const char *const *args);
extern TextRows *catalog_read_latest_array(const char *sql, int nargs, const char *const *args);
extern TextRows *catalog_read_active(const char *sql, const char *arg);
extern TextRows *catalog_query_any_version(const char *sql, const char *arg);

/* SQL for the column of incsync.rejections, from that for its source_key. */
#define REJECTION_DIGEST(source_key) "sha256(convert_to(" source_key ", getdatabaseencoding()))"

/* Those of incsync.checkpoints that say how far a stream is. */
#define CHECKPOINT_COLUMNS \
	"checkpoint, cursor_type, source_state, fresh_as_of, destination_storage, " \
	"destination_has_rows, overwriting, deletes_checked_at, deletes_took_ms, deletes_pending, " \
	"resume_position, pass_order, pass_from, pass_to, pass_checkpoint, pass_source_state, " \
	"pass_into_empty, pass_awaits_parents, pass_rows, pass_split, pass_started_at"

#define RUN_CHANNEL "incsync"

/* For a row "run" of incsync.runs. Any role may LISTEN, so it has nothing that could quote a row.
 */
#define RUN_NOTIFICATION \
	"json_build_object('stream', run.stream, 'run_id', run_id, 'status', status," \
	" 'rows_inserted', rows_inserted, 'rows_updated', rows_updated, 'rows_deleted', rows_deleted," \
	" 'error_code', error_code, 'rows_rejected', rows_rejected, 'verification', verification - 'sample_keys')"

#endif
