/*
 * The keys that have differed in each of several comparisons, by their hashes.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "utils/datum.h"
#include "utils/hsearch.h"

#include "common/list.h"
#include "run/suspects.h"

/* Past so many, any key counts. */
#define MOST_SUSPECTS 500000

struct Suspects
{
	MemoryContext memory;
	HTAB *before; /* NULL for any */
	HTAB *now;
};

static HTAB *
create_set(MemoryContext memory)
{
	HASHCTL control = {.keysize = sizeof(uint32), .entrysize = sizeof(uint32), .hcxt = memory};

	return hash_create("incsync suspects", 256, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
}

Suspects *
suspects_create(void)
{
	Suspects *suspects = palloc(sizeof(Suspects));

	*suspects = (Suspects){CurrentMemoryContext, NULL, create_set(CurrentMemoryContext)};
	return suspects;
}

void
suspects_end_comparison(Suspects *suspects)
{
	hash_destroy(suspects->before);
	suspects->before = hash_get_num_entries(suspects->now) < MOST_SUSPECTS ? suspects->now : NULL;
	suspects->now = create_set(suspects->memory);
}

bool
suspects_note_hash(Suspects *suspects, uint32 hash)
{
	if (suspects == NULL)
		return true;
	if (suspects->before != NULL && hash_search(suspects->before, &hash, HASH_FIND, NULL) == NULL)
		return false;
	if (hash_get_num_entries(suspects->now) < MOST_SUSPECTS)
		(void) hash_search(suspects->now, &hash, HASH_ENTER, NULL);
	return true;
}

bool
suspects_note(Suspects *suspects, const RowShape *shape, TupleTableSlot *row)
{
	uint32 hash = 0;

	if (suspects == NULL)
		return true;
	slot_getallattrs(row);
	foreach_int (column, shape->key)
	{
		Form_pg_attribute attribute = TupleDescAttr(row->tts_tupleDescriptor, column);

		hash = hash_combine(hash, row->tts_isnull[column]
									  ? 0
									  : datum_image_hash(row->tts_values[column],
														 attribute->attbyval, attribute->attlen));
	}
	return suspects_note_hash(suspects, hash);
}
