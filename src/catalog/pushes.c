/*
 * The tables incsync.pushes and incsync.pushed_ranges.
 */
#include "postgres.h"

#include "catalog/access.h"
#include "catalog/pushes.h"

/* clang-format off */
#define AS_BYTES(text) "convert_to(" text ", getdatabaseencoding())"
#define SIGNATURE(text) "encode(sha256(" AS_BYTES("p.secret::text") " || sha256(" AS_BYTES(text) ")), 'hex')"
#define SIGNATURE_LENGTH "64"
#define SIGNED(json) "(SELECT " SIGNATURE("t") " || t FROM CAST(" json " AS text) t)"

/* Rows that a position has passed without them. */
#define REJECTED_JSON(stream) "(SELECT jsonb_agg(x) FROM (SELECT source_key, key, error_code FROM incsync.rejections WHERE stream = " stream ") x)"

#define CHECKPOINT_JSON \
	"(SELECT to_jsonb(c) FROM (SELECT " CHECKPOINT_COLUMNS ", p.generation, (SELECT cut_over_at IS NOT NULL FROM incsync.streams WHERE name = p.stream) AS is_cut_over," \
	" ARRAY(SELECT r FROM incsync.ranges r WHERE r.stream = p.stream) AS ranges, " REJECTED_JSON("p.stream") " AS rejected" \
	" FROM incsync.checkpoints WHERE stream = p.stream) c)"

/* The ranges of a pass that is over go with the same commit. */
static const char advance_statement[] =
	"WITH p AS (UPDATE incsync.pushes p SET token = gen_random_uuid(), writer = $2, epoch = p.epoch + (p.writer IS DISTINCT FROM $2)::integer"
	"  FROM unnest($1::text[]) g(stream) JOIN incsync.pushes b USING (stream) WHERE p.stream = g.stream RETURNING p.*, b.token AS previous),"
	" gone AS (DELETE FROM incsync.pushed_ranges r USING p JOIN incsync.checkpoints c USING (stream) WHERE r.stream = p.stream"
	"  AND (c.pass_split IS NOT NULL AND r.pass_started_at = c.pass_started_at) IS NOT TRUE RETURNING r.*, p.id)"
	" SELECT stream, jsonb_build_object('id', id, 'part', -1, 'stream', stream, 'previous', previous, 'token', token, 'writer', writer, 'epoch', epoch,"
	" 'destination', (SELECT destination FROM incsync.streams WHERE name = stream), 'tag', (SELECT options->>'source_tag' FROM incsync.streams WHERE name = stream),"
	"  'state', CASE WHEN NOT $3::boolean THEN " SIGNED(CHECKPOINT_JSON) " END, 'log', " SIGNED("(SELECT to_jsonb(s) FROM incsync.slots s WHERE s.stream = p.stream)") ") FROM p"
	" UNION ALL SELECT stream, jsonb_build_object('id', id, 'part', number, 'stream', stream, 'previous', token, 'writer', $2) FROM gone";

static const char advance_range_statement[] =
	"WITH t AS (INSERT INTO incsync.pushed_ranges SELECT $1, $2::integer, pass_started_at, gen_random_uuid() FROM incsync.checkpoints WHERE stream = $1"
	"  ON CONFLICT (stream, number) DO UPDATE SET (pass_started_at, token) = (excluded.pass_started_at, excluded.token) RETURNING *)"
	" SELECT stream, jsonb_build_object('id', id, 'part', number, 'stream', stream, 'token', n.token, 'writer', $3, 'epoch', epoch,"
	"  'previous', (SELECT token FROM incsync.pushed_ranges WHERE stream = $1 AND number = $2::integer), 'state', "
	SIGNED("(SELECT to_jsonb(r) || jsonb_build_object('pass', n.pass_started_at, 'rejected', " REJECTED_JSON("$1") ") FROM incsync.ranges r WHERE stream = $1 AND number = $2::integer)")
	") FROM t n JOIN incsync.pushes p USING (stream)";

#define RANGE_COLUMNS "number, from_key, to_key, pass_order, resume_position, done, rows_read, destination_has_rows"
/* clang-format on */

PushRecord
push_record_load(const Stream *stream)
{
	const TextRows *rows = catalog_query(
		"SELECT id, generation, token, writer, epoch, is_fenced, ARRAY(SELECT token FROM incsync.pushed_ranges WHERE stream = $1 ORDER BY number) FROM incsync.pushes WHERE stream = $1",
		stream_name(stream));

	if (rows->nrows == 0)
		rows = catalog_query(
			"INSERT INTO incsync.pushes VALUES ($1) RETURNING id, generation, token, writer, epoch, is_fenced, '{}'",
			stream_name(stream));
	return (PushRecord){rows_text(rows, 0, 0), rows_text(rows, 0, 1), rows_text(rows, 0, 2),
						rows_text(rows, 0, 3), rows_int(rows, 0, 4),  rows_bool(rows, 0, 5),
						rows_text(rows, 0, 6)};
}

/* In their order. NULL for one that has none. */
List *
pushes_load_tokens(const List *streams)
{
	const TextRows *rows = catalog_query(
		"SELECT token FROM unnest($1::text[]) WITH ORDINALITY g(stream, place) LEFT JOIN incsync.pushes USING (stream) ORDER BY place",
		stream_names_as_array(streams));
	List *tokens = NIL;

	for (int row = 0; row < rows->nrows; row++)
		tokens = lappend(tokens, rows_text(rows, row, 0));
	return tokens;
}

/* Of all streams that push to the server, as the text of an array. */
char *
pushes_ids_at(const char *server)
{
	return rows_required(
		catalog_query(
			"SELECT ARRAY(SELECT p.id FROM incsync.pushes p JOIN incsync.streams ON name = stream WHERE options->>'destination_server' = $1)",
			server),
		0, 0);
}

void
push_record_save(const Stream *stream, const PushRecord *record)
{
	catalog_query(
		"UPDATE incsync.pushes SET (token, writer, epoch, is_fenced) = ($2, $3, $4::bigint, $5::boolean) WHERE stream = $1",
		stream_name(stream), record->token, record->writer, int_to_text(record->epoch),
		bool_to_text(record->is_fenced));
}

void
push_note_reset(const Stream *stream)
{
	catalog_query("UPDATE incsync.pushes SET generation = DEFAULT, token = NULL WHERE stream = $1",
				  stream_name(stream));
}

/* From another copy of this server. */
void
push_take_back(const Stream *stream)
{
	catalog_query(
		"UPDATE incsync.pushes SET is_fenced = false, writer = NULL WHERE stream = $1 AND is_fenced",
		stream_name(stream));
}

/* It makes the records that are missing. */
bool
pushes_save_referenced(const List *streams, const List *arrays)
{
	return catalog_query(
			   "INSERT INTO incsync.pushes (stream, referenced) SELECT stream, names::text[] FROM unnest($1::text[], $2::text[]) g(stream, names)"
			   " WHERE names::text[] IS DISTINCT FROM (SELECT referenced FROM incsync.pushes WHERE stream = g.stream) ON CONFLICT (stream) DO UPDATE SET referenced = excluded.referenced RETURNING 1",
			   stream_names_as_array(streams), list_to_array_text(arrays))
			   ->nrows > 0;
}

TextRows *
pushes_advance(const List *streams, const char *writer, bool only_log)
{
	return catalog_query(advance_statement, stream_names_as_array(streams), writer,
						 bool_to_text(only_log));
}

TextRows *
push_advance_range(const Stream *stream, int number, const char *writer)
{
	return catalog_query(advance_range_statement, stream_name(stream), int_to_text(number), writer);
}

char *
push_verify(const Stream *stream, const char *signed_text)
{
	return rows_text(
		catalog_query("SELECT min(t) FROM incsync.pushes p, substr($2, " SIGNATURE_LENGTH
					  " + 1) t WHERE stream = $1 AND left($2, " SIGNATURE_LENGTH
					  ") = " SIGNATURE("t"),
					  stream_name(stream), signed_text),
		0, 0);
}

/* The position of a range does not say which of the others' rows are rejected no more. */
static void
adopt_rejections(const Stream *stream, const char *json, bool are_all)
{
	catalog_query(
		"WITH theirs AS (SELECT * FROM jsonb_populate_recordset(NULL::incsync.rejections, nullif($2::jsonb->'rejected', 'null'))),"
		" cleared AS (DELETE FROM incsync.rejections WHERE $3::boolean AND stream = $1 AND source_key NOT IN (SELECT source_key FROM theirs))"
		" INSERT INTO incsync.rejections (stream, digest, source_key, key, error_code, error_message) SELECT $1, " REJECTION_DIGEST(
			"source_key") ", source_key, key, error_code,"
						  " 'the run that rejected this row was cut off, and incsync_retry shows its error' FROM theirs ON CONFLICT DO NOTHING",
		stream_name(stream), json, bool_to_text(are_all));
}

void
push_adopt_checkpoint(const Stream *stream, const char *json)
{
	catalog_query(
		"UPDATE incsync.checkpoints SET (" CHECKPOINT_COLUMNS ") = (SELECT " CHECKPOINT_COLUMNS
		" FROM jsonb_populate_record(NULL::incsync.checkpoints, $2::jsonb)) WHERE stream = $1",
		stream_name(stream), json);
	adopt_rejections(stream, json, true);
	catalog_query("DELETE FROM incsync.ranges WHERE stream = $1", stream_name(stream));
	catalog_query("INSERT INTO incsync.ranges SELECT $1, " RANGE_COLUMNS
				  " FROM jsonb_populate_recordset(NULL::incsync.ranges, $2::jsonb->'ranges')",
				  stream_name(stream), json);
}

void
push_adopt_slot(const Stream *stream, const char *json)
{
	catalog_query("DELETE FROM incsync.slots WHERE stream = $1", stream_name(stream));
	catalog_query(
		"INSERT INTO incsync.slots SELECT * FROM jsonb_populate_record(NULL::incsync.slots, $2::jsonb || jsonb_build_object('stream', $1))",
		stream_name(stream), json);
}

/* Only its token, unless it is of the checkpoint's pass.  json may be NULL. */
void
push_adopt_range(const Stream *stream, int number, const char *token, const char *json)
{
	catalog_query(
		"WITH t AS (INSERT INTO incsync.pushed_ranges VALUES ($1, $2::integer, ($4::jsonb->>'pass')::timestamptz, $3))"
		" UPDATE incsync.ranges SET (" RANGE_COLUMNS ") = (SELECT " RANGE_COLUMNS
		" FROM jsonb_populate_record(NULL::incsync.ranges, $4::jsonb))"
		" WHERE stream = $1 AND number = $2::integer AND ($4::jsonb->>'pass')::timestamptz = (SELECT pass_started_at FROM incsync.checkpoints WHERE stream = $1)",
		stream_name(stream), int_to_text(number), token, json);
	adopt_rejections(stream, json, false);
}

void
push_forget_ranges(const Stream *stream)
{
	catalog_query("DELETE FROM incsync.pushed_ranges WHERE stream = $1", stream_name(stream));
}
