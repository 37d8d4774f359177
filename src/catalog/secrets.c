/*
 * The table incsync.secrets.
 *
 * Each owner has one secret, so that the hashes of all its streams can be joined, and a stream that
 * is dropped and made anew finds its rows again. A stream keeps a copy, which goes with it to
 * another owner.
 */
#include "postgres.h"

#include "catalog/access.h"
#include "catalog/locks.h"
#include "catalog/secrets.h"
#include "common/secret.h"

void
secret_provide(const Stream *stream)
{
	LOCKTAG tag = lock_tag(LOCK_SECRET, 0, stream->owner);

	if (stream_option(stream, OPT_MASK) == NULL)
		return;
	if (catalog_query("SELECT FROM incsync.secrets WHERE owner::oid = $1::oid",
					  int_to_text(stream->owner))
			->nrows == 0)
		lock_acquire(&tag, ExclusiveLock, false);
	catalog_query(
		"INSERT INTO incsync.secrets (owner) SELECT $1::oid WHERE NOT EXISTS (SELECT FROM incsync.secrets WHERE owner::oid = $1::oid)",
		int_to_text(stream->owner));
	catalog_query(
		"INSERT INTO incsync.secrets (stream, secret) SELECT name, (SELECT min(secret) FROM incsync.secrets WHERE owner::oid = $1::oid)"
		" FROM incsync.streams WHERE id = $2::integer ON CONFLICT DO NOTHING",
		int_to_text(stream->owner), int_to_text(stream_head_id(stream)));
}

static void
report_lost_secret(void)
{
	ereport(
		ERROR,
		(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		 errmsg("the secret of the stream's mask was deleted or changed"),
		 errhint(
			 "Put its row back in incsync.secrets. Otherwise drop the stream and its destination, and create it anew.")));
}

char *
stream_secret(const Stream *stream)
{
	const TextRows *rows;

	if (stream_option(stream, OPT_MASK) == NULL || stream->id == 0)
		return NULL;
	rows = catalog_query(
		"SELECT secret FROM incsync.secrets JOIN incsync.streams ON name = stream WHERE id = $1::integer",
		int_to_text(stream_head_id(stream)));
	if (rows->nrows == 0)
		report_lost_secret();
	return rows_required(rows, 0, 0);
}

char *
seal_if_secret(const char *secret, char *text)
{
	return secret != NULL && text != NULL ? seal_text(secret, text) : text;
}

char *
unseal_if_secret(const char *secret, char *text)
{
	char *clear = secret != NULL && text != NULL ? unseal_text(secret, text) : text;

	if (clear == NULL && text != NULL)
		report_lost_secret();
	return clear;
}

char *
seal_position(const char *secret, const List *position)
{
	char *array = position ? list_to_array_text(position) : NULL;

	return secret != NULL && array != NULL
			   ? list_to_array_text(list_make1(seal_text(secret, array)))
			   : array;
}

List *
unseal_position(const char *secret, const char *array)
{
	List *stored = list_from_array_text(array);

	return secret != NULL && stored != NIL
			   ? list_from_array_text(unseal_if_secret(secret, linitial(stored)))
			   : stored;
}

bool
stream_has_had_mask(const Stream *stream)
{
	return catalog_query(
			   "SELECT FROM incsync.secrets JOIN incsync.streams ON name = stream WHERE id = $1::integer",
			   int_to_text(stream_head_id(stream)))
			   ->nrows > 0;
}
