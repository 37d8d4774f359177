/*
 * The source's side of partitions: counting their rows, picking them, and cutting a scan into them.
 */
#ifndef INCSYNC_DEST_FILES_PARTITIONS_H
#define INCSYNC_DEST_FILES_PARTITIONS_H

#include "catalog/files.h"
#include "dest/files/export.h"
#include "run/flow.h"

extern SourceColumn *partition_time_column(const Export *export);
extern List *partition_order(const Export *export);
extern char *partitions_condition(const Export *export, const List *partitions);
extern Partition *make_partition(const Export *export, Timestamp start, int64 rows);
extern List *partitions_at_source(const Export *export, const SourceTable *table,
								  const List *conditions);
extern Partition *partitions_find(const List *partitions, Timestamp start);

/*
 * For rows in partition_order.  After each partition it finishes the next sink, and then
 * calls back.
 */
typedef void (*PartitionCallback)(void *context, Timestamp start, int64 source_rows);
extern Gate *partition_gate(const Export *export, PartitionCallback callback, void *context);

#endif
