/*
 * The table incsync.rejections.
 */
#include "postgres.h"

#include "catalog/access.h"
#include "catalog/rejections.h"
#include "catalog/secrets.h"
#include "common/stage.h"

void
rejection_save(const Stream *stream, const Rejection *rejection)
{
	catalog_query(
		"INSERT INTO incsync.rejections VALUES ($1, " REJECTION_DIGEST(
			"$2") ", $2, $3::jsonb, $4::jsonb, $5, $6, $7::bigint)"
				  " ON CONFLICT (stream, digest) DO UPDATE SET (data, error_code, error_message, run_id, rejected_at)"
				  " = (excluded.data, excluded.error_code, excluded.error_message, excluded.run_id, excluded.rejected_at)",
		stream_name(stream), seal_if_secret(stream_secret(stream), rejection->source_key),
		rejection->key, rejection->data, pstrdup(unpack_sql_state(rejection->sqlstate)),
		rejection->message, int_to_text(rejection->run_id));
}

void
rejection_delete(const Stream *stream, char *source_key)
{
	catalog_query(
		"DELETE FROM incsync.rejections WHERE stream = $1 AND digest = " REJECTION_DIGEST("$2"),
		stream_name(stream), seal_if_secret(stream_secret(stream), source_key));
}

void
rejections_delete_all(const Stream *stream)
{
	catalog_query("DELETE FROM incsync.rejections WHERE stream = $1", stream_name(stream));
}

List *
rejections_load_source_keys(const Stream *stream)
{
	const TextRows *rows = catalog_query(
		"SELECT source_key FROM incsync.rejections WHERE stream = $1", stream_name(stream));
	const char *secret = rows->nrows > 0 ? stream_secret(stream) : NULL;
	List *keys = NIL;

	for (int row = 0; row < rows->nrows; row++)
		keys = lappend(keys, unseal_if_secret(secret, rows_required(rows, row, 0)));
	return keys;
}

List *
rejections_sample_keys(const Stream *stream)
{
	return list_from_array_text(rows_required(
		catalog_query(
			"SELECT ARRAY(SELECT (SELECT format('(%s)=(%s)', string_agg(quote_ident(e.key), ', '), string_agg(left(coalesce(e.value, 'null'), 200), ', ')) FROM jsonb_each_text(r.key) e)"
			" FROM incsync.rejections r WHERE stream = $1 AND key IS NOT NULL ORDER BY key LIMIT $2::integer)",
			stream_name(stream), int_to_text(SAMPLE_KEYS)),
		0, 0));
}

int64
rejections_count(const Stream *stream)
{
	return rows_int(
		catalog_query(
			stream->is_group
				? "SELECT count(*) FROM incsync.rejections JOIN incsync.streams ON name = stream WHERE group_id = (SELECT id FROM incsync.streams WHERE name = $1)"
				: "SELECT count(*) FROM incsync.rejections WHERE stream = $1",
			stream_name(stream)),
		0, 0);
}
