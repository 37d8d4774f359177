/*
 * The table incsync.ledgers.
 */
#include "postgres.h"

#include "port/pg_bswap.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "catalog/access.h"
#include "catalog/ledgers.h"

#define OF_PASS " FROM incsync.ledgers WHERE stream = $1 AND pass_started_at = $2::timestamptz"
#define HASHES_PER_ENTRY 32768
#define HEX_DIGITS (2 * sizeof(int64))

static void
add_entry(const Stream *stream, const char *pass, const int64 *hashes, size_t count)
{
	char *hex = palloc0(count * HEX_DIGITS + 1);

	for (size_t i = 0; i < count; i++)
	{
		uint64 bytes = pg_hton64((uint64) hashes[i]);

		(void) hex_encode((char *) &bytes, sizeof(bytes), hex + i * HEX_DIGITS);
	}
	catalog_query("INSERT INTO incsync.ledgers VALUES ($1, $2::timestamptz, decode($3, 'hex'))",
				  stream_name(stream), pass, hex);
}

/* Also with no hashes, to show that the pass has delivered rows. */
void
ledger_add(const Stream *stream, const char *pass, Hashes hashes)
{
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "incsync ledger", ALLOCSET_DEFAULT_SIZES);
	MemoryContext context = MemoryContextSwitchTo(scratch);

	for (size_t done = 0; done == 0 || done < hashes.count; done += HASHES_PER_ENTRY)
	{
		add_entry(stream, pass, hashes.values + done, Min(hashes.count - done, HASHES_PER_ENTRY));
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(context);
	MemoryContextDelete(scratch);
}

static void
add_hex_hashes(Hashes *hashes, size_t room, const char *hex)
{
	for (size_t left = strlen(hex); left >= HEX_DIGITS && hashes->count < room;
		 left -= HEX_DIGITS, hex += HEX_DIGITS)
	{
		uint64 bytes;

		(void) hex_decode(hex, HEX_DIGITS, (char *) &bytes);
		hashes->values[hashes->count++] = (int64) pg_ntoh64(bytes);
	}
}

/* Row by row, since their text takes several times the memory. */
Hashes
ledger_load(const Stream *stream, const char *pass)
{
	TextRows *rows = catalog_query("SELECT ctid, sum(length(hashes)) OVER () / 8" OF_PASS,
								   stream_name(stream), pass);
	size_t room = rows->nrows > 0 ? (size_t) rows_int(rows, 0, 1) : 0;
	Hashes hashes = {MemoryContextAllocHuge(CurrentMemoryContext, room * sizeof(int64))};
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "incsync ledger", ALLOCSET_DEFAULT_SIZES);
	MemoryContext context = MemoryContextSwitchTo(scratch);

	for (int row = 0; row < rows->nrows; row++)
	{
		add_hex_hashes(
			&hashes, room,
			rows_required(
				catalog_query(
					"SELECT encode(hashes, 'hex') FROM incsync.ledgers WHERE ctid = $1::tid",
					rows_text(rows, row, 0)),
				0, 0));
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(context);
	MemoryContextDelete(scratch);
	return hashes;
}

/* Whether it is there, and nothing but next_pass has delivered rows since. */
bool
ledger_is_whole(const Stream *stream, const char *pass, const char *next_pass)
{
	return rows_bool(
		catalog_query(
			"SELECT bool_or(pass_started_at = $2::timestamptz) AND bool_and(pass_started_at IN ($2::timestamptz, $3::timestamptz))"
			" FROM incsync.ledgers WHERE stream = $1",
			stream_name(stream), pass, next_pass),
		0, 0);
}

/* A NULL pass keeps none. */
void
ledgers_drop_others(const Stream *stream, const char *pass)
{
	catalog_query(
		"DELETE FROM incsync.ledgers WHERE stream = $1 AND pass_started_at IS DISTINCT FROM $2::timestamptz",
		stream_name(stream), pass);
}
