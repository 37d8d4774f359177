/*
 * Finding the stored rows that the source lacks, and removing them.
 */
#include "postgres.h"

#include "common/query.h"
#include "common/settings.h"
#include "dest/table/execute.h"
#include "dest/table/extras.h"
#include "dest/table/fragments.h"

typedef struct KeyReceiver
{
	DestReceiver base;
	Extras *extras;
	Tuplestorestate *found;
} KeyReceiver;

static void
stage_keys(Sink *sink, const Batch *batch)
{
	Extras *extras = (Extras *) sink;

	for (int row = 0; row < batch->nrows; row++)
		stage_add(extras->keys, extras->descriptor, batch, row, 0);
}

static bool
keep_extra_key(TupleTableSlot *slot, DestReceiver *self)
{
	KeyReceiver *receiver = (KeyReceiver *) self;
	Extras *extras = receiver->extras;

	if (!suspects_note(extras->suspects, &extras->target->shape, slot))
		return true;
	extras->tally.count++;
	extras->tally.samples =
		stage_sample_key(extras->tally.samples, &extras->target->shape, slot, extras->memory);
	tuplestore_puttupleslot(receiver->found, slot);
	return true;
}

static void
find_extra_keys(Sink *sink)
{
	Extras *extras = (Extras *) sink;
	KeyReceiver receiver = {row_receiver(keep_extra_key), extras, stage_create(extras->memory)};

	int level = settings_push();

	/* A hashed EXCEPT never spills to disk. */
	settings_set("enable_hashagg", "off");
	settings_set("work_mem", STAGE_SORT_MEMORY);
	settings_set("jit", "off");
	(void) target_execute_printing(extras->target, extras->keys, extras->descriptor,
								   extra_keys_statement(extras->target, extras->conditions),
								   &receiver.base);
	settings_pop(level);

	if (extras->unmarks_present)
		(void) target_execute(extras->target, extras->keys, extras->descriptor,
							  unmark_statement(extras->whole_target, extras->target), NULL);
	tuplestore_end(extras->keys);
	extras->keys = receiver.found;
}

/* For a target whose shape is only the key.  It looks at the stored rows that meet conditions. */
Extras *
extras_open(const Target *target, const Target *whole_target, const List *conditions)
{
	Extras *extras = palloc0(sizeof(Extras));

	extras->sink.write = stage_keys;
	extras->sink.finish = find_extra_keys;
	extras->target = target;
	extras->whole_target = whole_target;
	extras->conditions = conditions;
	extras->memory = CurrentMemoryContext;
	extras->descriptor = stage_descriptor(&target->shape);
	extras->keys = stage_create(extras->memory);
	return extras;
}

/* Returns how many rows were deleted, or marked as deleted. */
int64
extras_remove(Extras *extras, Remover *remover)
{
	if (extras->tally.count == 0)
		return 0;
	return remover_remove(remover, &(Removal){extras->target, extras->keys, extras->descriptor,
											  key_match(extras->target),
											  target_mirrored_conditions(extras->whole_target)});
}

void
extras_close(Extras *extras)
{
	tuplestore_end(extras->keys);
}
