/*
 * Rows that wait in temporary files until they are applied to a table.
 *
 * All that can be wrong with a row shows before it is here, and nothing of the table is touched
 * until the chunk has all its rows.  So a quarantine can try rows and take them back, as with a
 * table of this database.
 *
 * The rows of a first copy need no lookup.  If they need no sorting by partition either, and none
 * will be taken back, they go straight to a data file.
 */
#include "postgres.h"

#include "access/xact.h"

#include "common/image.h"
#include "common/list.h"
#include "dest/iceberg/stage.h"

/* Where the stage ended when a subtransaction began to add to it. */
typedef struct Mark
{
	SubTransactionId writer;
	int64 rows_bytes;
	int64 entries_bytes;
} Mark;

typedef struct NumberedPartition
{
	Image image;
	int32 number; /* from 1 */
} NumberedPartition;

/* Those with a higher id began while this one was open, and so are part of it. */
static void
take_back(SubXactEvent event, SubTransactionId aborted, SubTransactionId parent, void *argument)
{
	LakeStage *stage = argument;

	while (event == SUBXACT_EVENT_ABORT_SUB && stage->marks != NIL &&
		   ((Mark *) llast(stage->marks))->writer >= aborted)
	{
		const Mark *mark = llast(stage->marks);

		spool_truncate(stage->rows, mark->rows_bytes);
		spool_truncate(stage->entries, mark->entries_bytes);
		stage->marks = list_truncate(stage->marks, list_length(stage->marks) - 1);
	}
}

static void
stop_following(void *argument)
{
	UnregisterSubXactCallback(take_back, argument);
}

LakeStage *
lake_stage_create(Lake *lake)
{
	LakeStage *stage = palloc(sizeof(LakeStage));

	*stage = (LakeStage){lake,
						 row_namer_create(lake),
						 spool_create(),
						 spool_create(),
						 NIL,
						 CurrentMemoryContext,
						 image_table_create(sizeof(NumberedPartition)),
						 .on_reset = {stop_following, stage}};
	initStringInfo(&stage->partition);
	MemoryContextRegisterResetCallback(stage->memory, &stage->on_reset);
	RegisterSubXactCallback(take_back, stage);
	return stage;
}

static void
note_writer(LakeStage *stage)
{
	if (stage->marks != NIL &&
		((Mark *) llast(stage->marks))->writer == GetCurrentSubTransactionId())
		return;
	stage->marks =
		lappend(stage->marks, memcpy(palloc(sizeof(Mark)),
									 &(Mark){GetCurrentSubTransactionId(), spool_size(stage->rows),
											 spool_size(stage->entries)},
									 sizeof(Mark)));
}

static int32
number_partition(LakeStage *stage)
{
	NumberedPartition *known;

	if (stage->partitions != NIL && stage->lake->layout->partitioning == NIL)
		return 0;
	resetStringInfo(&stage->partition);
	partition_of_row(stage->lake->layout, stage->namer->cells, &stage->partition);
	known =
		image_table_enter(stage->partition_numbers, sizeof(NumberedPartition), &stage->partition);
	if (known->number == 0)
	{
		stage->partitions =
			lappend(stage->partitions,
					memcpy(palloc(sizeof(Bytes)), &(Bytes){known->image.bytes, known->image.length},
						   sizeof(Bytes)));
		known->number = list_length(stage->partitions);
	}
	return known->number - 1;
}

void
lake_stage_add(LakeStage *stage, Bytes row, Arrival arrival)
{
	MemoryContext context = MemoryContextSwitchTo(stage->memory);
	StagedRow staged;

	memset(&staged, 0, sizeof(staged));
	staged.entry = entry_of_row(stage->namer, row);
	staged.entry.place = lake_stage_count(stage);
	staged.offset = spool_size(stage->rows);
	staged.length = row.length;
	staged.partition = number_partition(stage);
	staged.arrival = arrival;
	note_writer(stage);
	if (stage->direct != NULL)
		staged.entry.place = data_writer_add(stage->direct, *(Bytes *) linitial(stage->partitions),
											 stage->namer->cells);
	else
		spool_write(stage->rows, row.data, row.length);
	spool_write(stage->entries, (const char *) &staged, sizeof(staged));
	MemoryContextSwitchTo(context);
}

void
lake_stage_read(const LakeStage *stage, int64 first, int count, StagedRow *rows)
{
	SpooledFile entries = spool_as_file(stage->entries);

	spool_read(&entries, first * (int64) sizeof(StagedRow), (char *) rows,
			   count * sizeof(StagedRow));
}
