/*
 * Rows that wait in temporary files until they are applied to a table.
 */
#ifndef INCSYNC_DEST_ICEBERG_STAGE_H
#define INCSYNC_DEST_ICEBERG_STAGE_H

#include "utils/hsearch.h"

#include "catalog/runs.h"
#include "dest/iceberg/index.h"

/* Those of events have their letters in _incsync_op. */
typedef enum Arrival
{
	ARRIVES_INSERTED = 'c',
	ARRIVES_UPDATED = 'u',
	ARRIVES_DELETED = 'd',
	ARRIVES_TRUNCATED = 't',
	ARRIVES_DELETED_IF_KNOWN = '?',
	ARRIVES_READ = 'r', /* by a pass */
	ARRIVES_MOVED = 'm' /* from a file that is written again, with its stamps */
} Arrival;

typedef struct StagedRow
{
	IndexEntry entry; /* whose place is its number in the stage, until it has another */
	int64 offset;
	int32 length;
	int32 partition;
	Arrival arrival;
} StagedRow;

typedef struct LakeStage
{
	Lake *lake;
	RowNamer *namer;
	Spool *rows;
	Spool *entries;	  /* of StagedRow */
	List *partitions; /* of Bytes */
	MemoryContext memory;

	/* For stage.c. */
	HTAB *partition_numbers;
	StringInfoData partition;
	List *marks;
	MemoryContextCallback on_reset;

	DataWriter *direct; /* if set, it has taken the rows, and only their entries are here */
} LakeStage;

/* What a subtransaction has added is taken back if that aborts. */
extern LakeStage *lake_stage_create(Lake *lake);
extern void lake_stage_add(LakeStage *stage, Bytes row, Arrival arrival);

static inline int64
lake_stage_count(const LakeStage *stage)
{
	return spool_size(stage->entries) / (int64) sizeof(StagedRow);
}

extern void lake_stage_read(const LakeStage *stage, int64 first, int count, StagedRow *rows);

/* In apply.c. */
typedef struct Application
{
	bool is_load; /* no row meets a stored one, or another */
	bool is_first_copy;
	RunCounts *counts;
} Application;

extern void lake_apply(LakeStage *stage, const Application *how);

/* In multiset.c.  For rows without a key: takes out of the stage those that the table has already.
 */
extern void lake_stage_keep_missing(LakeStage *stage, bool deletes_others, RunCounts *counts);

#endif
