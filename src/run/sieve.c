/*
 * Finding, among rows that are written together, the few that cannot be.
 *
 * The rows are first tried all at once. If that fails, they are halved until single rows fail,
 * which takes about 2 log n tries for each bad one. That search is rolled back, and the good rows
 * are then written together, as if the others had never come.
 *
 * A conflict takes two rows, and a half may have one that the whole does not: two rows trade a
 * unique value, or one refers to the other. So rows that fail by themselves are taken out first,
 * without regard to conflicts. If one remains, there is a second search. What fails in that is
 * tried again on top of all the rest, then together, and then without one row at a time.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "common/error.h"
#include "common/list.h"
#include "run/failure.h"
#include "run/sieve.h"

/* Leaving out each in turn writes the square of their number. */
#define LARGEST_TANGLE 64

typedef struct Search
{
	Sieve *sieve;
	MemoryContext scratch;
	const Bitmapset *tried;
	Bitmapset *good; /* as far as is known */
	ErrorData **errors;
	int64 refusals;

	/* Of one search. */
	bool counts_conflicts;
	List *suspects; /* rows */
} Search;

void
report_too_many_rejections(const Stream *stream, const ErrorData *last)
{
	ereport_domain(
		ERROR, ERROR_TOO_MANY_REJECTED,
		(errcode(last->sqlerrcode),
		 errmsg("stream \"%s\" would have more than %s rejected rows", stream_name(stream),
				stream_option(stream, OPT_MAX_REJECTED)),
		 errdetail("The last has failed with: %s%s%s", last->message, last->detail ? "\n" : "",
				   last->detail ? last->detail : ""),
		 errhint("Mend the cause and call incsync_retry, or raise option max_rejected.")));
	pg_unreachable();
}

static void
write_tried_rows(void *argument)
{
	const Search *search = argument;

	MemoryContextSwitchTo(search->scratch);
	search->sieve->write(search->sieve, search->tried);
}

/* Returns an error that some row may have caused, and raises any other. */
static ErrorData *
try_rows(Search *search, const Bitmapset *rows)
{
	Sieve *sieve = search->sieve;
	ErrorData *error;

	CHECK_FOR_INTERRUPTS();
	search->tried = rows;
	error = catch_error(write_tried_rows, search);
	if (error != NULL)
		failure_explain(error, sieve->stream, sieve->focus);
	*sieve->focus = (RowFocus){0};
	MemoryContextReset(search->scratch);
	if (error != NULL && !error_is_of_data(error))
		ReThrowError(error);
	return error;
}

static ErrorData *
try_some(Search *search, const List *rows, int but_for)
{
	Bitmapset *set = NULL;
	ErrorData *error;

	foreach_int (row, rows)
		if (row != but_for)
			set = bms_add_member(set, row);
	error = try_rows(search, set);
	bms_free(set);
	return error;
}

/* Among the good rows from first up to end. */
static void
find_suspects(Search *search, int first, int end, bool are_known_to_fail)
{
	Bitmapset *rows = bms_int_members(bms_add_range(NULL, first, end - 1), search->good);
	ErrorData *error = bms_is_empty(rows) || are_known_to_fail ? NULL : try_rows(search, rows);
	int middle = first + (end - first) / 2;

	bms_free(rows);
	if (!are_known_to_fail &&
		(error == NULL || (error_is_conflict(error) && !search->counts_conflicts)))
		return;
	if (end - first > 1)
	{
		find_suspects(search, first, middle, false);
		find_suspects(search, middle, end, false);
		return;
	}
	search->errors[first] = error;
	search->suspects = lappend_int(search->suspects, first);
	if (search->refusals + list_length(search->suspects) >
		search->sieve->most_refusals + LARGEST_TANGLE)
		report_too_many_rejections(search->sieve->stream, error);
}

/* Each round goes the other way, so that two get through any chain. */
static void
acquit_one_by_one(Search *search)
{
	int before;

	do
	{
		List *left = NIL;

		before = list_length(search->suspects);
		for (int i = before - 1; i >= 0; i--)
			if (try_some(search, list_make1_int(list_nth_int(search->suspects, i)), -1) != NULL)
				left = lappend_int(left, list_nth_int(search->suspects, i));
		search->suspects = left;
	} while (list_length(search->suspects) < before);
}

static void
acquit_together(Search *search)
{
	foreach_int (row, list_length(search->suspects) > 2 &&
							  list_length(search->suspects) <= LARGEST_TANGLE
						  ? search->suspects
						  : NIL)
	{
		if (try_some(search, search->suspects, row) != NULL)
			continue;
		search->suspects = list_make1_int(row);
		return;
	}
}

static void
search_for_bad_rows(void *argument)
{
	Search *search = argument;
	int end = bms_prev_member(search->good, -1) + 1;

	find_suspects(search, 0, end, end > 1);
	if (search->counts_conflicts)
	{
		acquit_one_by_one(search);
		acquit_together(search);
	}
}

/* Returns whether the next try has other rows than the last. */
static bool
take_out_bad_rows(Search *search, bool counts_conflicts)
{
	Sieve *sieve = search->sieve;

	search->counts_conflicts = counts_conflicts;
	search->suspects = NIL;
	rehearse(search_for_bad_rows, search);
	foreach_int (row, search->suspects)
	{
		if (sieve->try_otherwise != NULL && sieve->try_otherwise(sieve, row))
			continue;
		search->good = bms_del_member(search->good, row);
		search->refusals++;
	}
	return search->suspects != NIL;
}

ErrorData **
sieve_write(Sieve *sieve, int count)
{
	Search search = {
		sieve, AllocSetContextCreate(CurrentMemoryContext, "incsync try", ALLOCSET_DEFAULT_SIZES),
		.good = bms_add_range(NULL, 0, count - 1)};
	ErrorData *error;

	while ((error = try_rows(&search, search.good)) != NULL)
	{
		if (search.errors == NULL)
			search.errors =
				MemoryContextAllocExtended(CurrentMemoryContext, sizeof(ErrorData *) * count,
										   MCXT_ALLOC_HUGE | MCXT_ALLOC_ZERO);
		if (!(!error_is_conflict(error) && take_out_bad_rows(&search, false)) &&
			!(sieve->takes_conflicts && take_out_bad_rows(&search, true)))
			ReThrowError(error);
	}
	for (int row = -1; search.errors != NULL && (row = bms_next_member(search.good, row)) >= 0;)
		search.errors[row] = NULL;
	MemoryContextDelete(search.scratch);
	return search.errors;
}
