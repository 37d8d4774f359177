/*
 * Finding the columns of a logged change in the table as it is now.
 *
 * The log names columns as they were called then, and has no numbers. But it has them in the order
 * of their numbers, which no command changes. Where a column may or may not be among them, as one
 * that has since been dropped, the alignment that agrees best with the known names decides.
 */
#include "postgres.h"

#include "source/wal/columns.h"

#define SAME_NAME 4
#define UNLIKELY (-6)
#define ALL_BUT_IMPOSSIBLE (-100000)

/* One for each column number. */
typedef struct Candidate
{
	const TableColumn *now;	 /* NULL if it is dropped */
	const char *former_name; /* NULL if it was dropped or generated then, or is newer */
	bool is_newer;
} Candidate;

typedef struct Alignment
{
	Candidate *candidates;
	int count;
	const List *logged;
	int *scores; /* the best from each candidate and each logged column on */
} Alignment;

static bool
is_generated(const List *columns, AttrNumber number)
{
	foreach_ptr (const TableColumn, column, columns)
		if (column->number == number)
			return column->generation != NULL;
	return false;
}

/* By their numbers, with NULL for those that are dropped or generated. */
List *
column_names_by_number(const SourceTable *table, const LogSetup *setup)
{
	List *names = NIL;

	foreach_ptr (const SourceColumn, column, list_concat_copy(table->columns, table->unselected))
	{
		while (list_length(names) < column->number)
			names = lappend(names, NULL);
		if (column->number > 0 && !is_generated(setup->columns, column->number))
			lfirst(list_nth_cell(names, column->number - 1)) = column->original_name;
	}
	return names;
}

static int *
best_from(const Alignment *alignment, int place, int next)
{
	return &alignment->scores[place * (list_length(alignment->logged) + 1) + next];
}

/* In doubt a column was dropped, not renamed: its values must not turn up under another name. */
static int
score_if_logged(const Alignment *alignment, int place, int next)
{
	const Candidate *candidate = &alignment->candidates[place];
	const char *name = ((LoggedColumn *) list_nth(alignment->logged, next))->name;
	int rest = *best_from(alignment, place + 1, next + 1);

	if (same_text(candidate->former_name, name) ||
		(candidate->now != NULL && same_text(candidate->now->name, name)))
		return rest + SAME_NAME;
	if ((candidate->former_name == NULL && !candidate->is_newer) ||
		(candidate->now != NULL && candidate->now->generation != NULL))
		return rest + UNLIKELY;
	return rest + (candidate->now == NULL);
}

static int
score_if_left_out(const Alignment *alignment, int place, int next)
{
	const Candidate *candidate = &alignment->candidates[place];
	int rest = *best_from(alignment, place + 1, next);

	if (candidate->now == NULL || candidate->now->generation != NULL)
		return rest;
	if (candidate->is_newer)
		return next < list_length(alignment->logged) ? rest + UNLIKELY : rest;
	return candidate->former_name ? rest + ALL_BUT_IMPOSSIBLE : rest;
}

static bool
is_logged_as(const Alignment *alignment, int place, int next)
{
	return next < list_length(alignment->logged) &&
		   score_if_logged(alignment, place, next) >= score_if_left_out(alignment, place, next);
}

static Alignment
align(const List *logged, const List *former_names, const List *columns)
{
	Alignment alignment = {.count = Max(list_length(former_names),
										columns ? ((TableColumn *) llast(columns))->number : 0),
						   .logged = logged};

	alignment.candidates = palloc(sizeof(Candidate) * alignment.count);
	for (int place = 0; place < alignment.count; place++)
		alignment.candidates[place] =
			place < list_length(former_names)
				? (Candidate){.former_name = list_nth(former_names, place)}
				: (Candidate){.is_newer = true};
	foreach_ptr (const TableColumn, column, columns)
		if (column->number > 0 && column->number <= alignment.count)
			alignment.candidates[column->number - 1].now = column;

	alignment.scores = palloc0(sizeof(int) * (alignment.count + 1) * (list_length(logged) + 1));
	for (int place = alignment.count - 1; place >= 0; place--)
		for (int next = list_length(logged); next >= 0; next--)
			*best_from(&alignment, place, next) = is_logged_as(&alignment, place, next)
													  ? score_if_logged(&alignment, place, next)
													  : score_if_left_out(&alignment, place, next);
	return alignment;
}

/*
 * A copy of logged with the names of now. former_names are from before the change. A column that
 * has been dropped keeps its name, unless another has taken that.
 */
List *
logged_columns_as_now(const List *logged, const List *former_names, const List *columns)
{
	Alignment alignment = align(logged, former_names, columns);
	char **names = palloc0(sizeof(char *) * list_length(logged));
	List *taken = NIL;
	List *renamed = NIL;

	for (int place = 0, next = 0; place < alignment.count; place++)
	{
		const TableColumn *now = alignment.candidates[place].now;

		if (!is_logged_as(&alignment, place, next))
			continue;
		names[next++] = now ? now->name : NULL;
		taken = now ? lappend(taken, now->name) : taken;
	}
	foreach_ptr (const LoggedColumn, original, logged)
	{
		LoggedColumn *column = memcpy(palloc(sizeof(*column)), original, sizeof(*column));

		if (names[foreach_current_index(original)] != NULL)
			column->name = names[foreach_current_index(original)];
		else if (names_contain(taken, column->name))
			column->name = "";
		renamed = lappend(renamed, column);
	}
	pfree(alignment.scores);
	return renamed;
}
