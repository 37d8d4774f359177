/*
 * The table incsync.transforms.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/guc.h"

#include "catalog/access.h"
#include "catalog/transforms.h"
#include "common/names.h"

/* It keeps the meaning that it has in this session. */
Revision *
revision_of_session(const char *sql)
{
	Revision *revision = palloc(sizeof(Revision));

	*revision = (Revision){0, pstrdup(sql), pstrdup(GetConfigOption("search_path", false, false)),
						   pstrdup(GetConfigOption("TimeZone", false, false))};
	return revision;
}

bool
revisions_are_alike(const Revision *a, const Revision *b)
{
	return same_text(a->sql, b->sql) && same_text(a->search_path, b->search_path) &&
		   same_text(a->time_zone, b->time_zone);
}

/* NULL if there is none. */
Revision *
revision_load(const char *stream, int32 number)
{
	TextRows *rows = catalog_query(
		"SELECT revision, transform, search_path, timezone FROM incsync.transforms"
		" WHERE stream = $1 AND revision = coalesce($2::integer, revision) ORDER BY revision DESC LIMIT 1",
		stream, number == NEWEST_REVISION ? NULL : int_to_text(number));
	Revision *revision;

	if (rows->nrows == 0)
		return NULL;
	revision = palloc(sizeof(Revision));
	*revision = (Revision){(int32) rows_int(rows, 0, 0), rows_text(rows, 0, 1),
						   rows_text(rows, 0, 2), rows_text(rows, 0, 3)};
	return revision;
}

/* Gives it the next number. */
void
revision_insert(const char *stream, Revision *revision)
{
	revision->number = (int32) rows_int(
		catalog_query(
			"INSERT INTO incsync.transforms (stream, revision, transform, search_path, timezone, created_by)"
			" SELECT $1, coalesce(max(revision), 0) + 1, $2, $3, $4, $5 FROM incsync.transforms WHERE stream = $1 RETURNING revision",
			stream, revision->sql, revision->search_path, revision->time_zone,
			GetUserNameFromId(GetUserId(), false)),
		0, 0);
}

void
revision_note_published(const char *stream, const Revision *revision)
{
	catalog_query(
		"UPDATE incsync.transforms SET published_at = clock_timestamp() WHERE stream = $1 AND revision = $2::integer",
		stream, int_to_text(revision->number));
}
