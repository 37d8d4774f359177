/*
 * Which values of a change must be fetched from the source, and how large they are.
 */
#include "postgres.h"

#include "capture/log/translate.h"
#include "capture/log/translator.h"

bool
change_moves_key(const Translator *translator, const Change *change)
{
	foreach_int (column,
				 change->old_row.values && change->new_row.values ? translator->layout->key : NIL)
		if (!same_text(change->old_row.values[column], change->new_row.values[column]))
			return true;
	return false;
}

static bool
lacks_values(const Translator *translator, const Change *change, bool only_for_computation)
{
	for (int i = 0; change->new_row.values != NULL && i < translator->layout->count; i++)
		if (change->new_row.values[i] == unchanged_value &&
			(translator->layout->fields[i].feeds_computation || !only_for_computation))
			return true;
	return false;
}

static bool
leaves_shared_key(const Translator *translator, const Change *change)
{
	return translator->merges && translator->keys_may_repeat &&
		   (change->kind == LOG_DELETE || change_moves_key(translator, change));
}

/* Which may be large. */
bool
translator_must_find_values(const Translator *translator, const Change *change)
{
	return lacks_values(translator, change, false) || leaves_shared_key(translator, change);
}

/* An update of the row with that key, all of whose other values are to be fetched. */
static Change *
make_probe(const Translator *translator, const Change *change, char *const *key_values)
{
	const LogLayout *layout = translator->layout;
	Change *probe = palloc(sizeof(Change));

	*probe = (Change){LOG_INSERT, change->transaction,
					  .new_row.values = palloc0(sizeof(char *) * layout->count)};
	for (int i = 0; i < layout->count; i++)
		if (layout->fields[i].is_used)
			probe->new_row.values[i] =
				list_member_int(layout->key, i) ? key_values[i] : unchanged_value;
	return probe;
}

void
fetch_values(const Translator *translator, const List *changes)
{
	if (changes != NIL && !changes_fetch_unchanged(translator->layout, changes))
		*translator->request.has_guessed = true;
}

/* A stored row that is newer than the change may be another, which has since taken the old key. */
static bool
must_fetch_first(const Translator *translator, const Change *change)
{
	bool sink_may_be_wrong = (change->transaction.position < translator->request.ahead_until ||
							  *translator->request.has_guessed) &&
							 change_moves_key(translator, change);

	return lacks_values(translator, change, translator->trusts_sink && !sink_may_be_wrong);
}

/* Where another row may still have a key that is given up, a probe brings that back. */
List *
complete_from_source(const Translator *translator, const List *logged)
{
	List *changes = NIL;
	List *fetched = NIL;

	foreach_ptr (Change, change, logged)
	{
		bool is_read_again = translator->request.reads_rows_again && change->new_row.values != NULL;

		if (is_read_again)
			change->new_row = make_probe(translator, change, change->new_row.values)->new_row;
		changes = lappend(changes, change);
		if (is_read_again || must_fetch_first(translator, change))
			fetched = lappend(fetched, change);
		if (!leaves_shared_key(translator, change))
			continue;
		changes = lappend(changes, make_probe(translator, change, change->old_row.values));
		fetched = lappend(fetched, llast(changes));
	}
	fetch_values(translator, fetched);
	changes_compute(translator->layout, changes);
	return changes;
}

/* For each change, how many bytes may have to be fetched. NULL if the sink should have them all. */
int64 *
measure_values_to_fetch(const Translator *translator, const List *changes)
{
	List *measured = NIL;
	int64 *of_measured;
	int64 *sizes;
	int next = 0;

	if (translator->trusts_sink && !translator->layout->is_computing &&
		!translator->keys_may_repeat &&
		((Change *) linitial(changes))->transaction.position >= translator->request.ahead_until)
		return NULL;
	foreach_ptr (Change, change, changes)
	{
		if (lacks_values(translator, change, false))
			measured = lappend(measured, change);
		if (leaves_shared_key(translator, change))
			measured = lappend(measured, make_probe(translator, change, change->old_row.values));
	}
	if (list_length(measured) < 2)
		return NULL;
	of_measured = changes_measure_unchanged(translator->layout, measured);
	sizes = palloc0(sizeof(int64) * list_length(changes));
	foreach_ptr (const Change, change, changes)
		for (int left =
				 lacks_values(translator, change, false) + leaves_shared_key(translator, change);
			 left > 0; left--)
			sizes[foreach_current_index(change)] += of_measured[next++];
	return sizes;
}
