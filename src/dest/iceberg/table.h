/*
 * An Iceberg table as a destination.  All but its method table is for use inside dest/iceberg/.
 */
#ifndef INCSYNC_DEST_ICEBERG_TABLE_H
#define INCSYNC_DEST_ICEBERG_TABLE_H

#include "dest/iceberg/sorted.h"
#include "dest/iceberg/stage.h"
#include "run/run.h"

extern const DestinationMethods iceberg_destination;

typedef struct IcebergTable
{
	Destination base;
	const Export *export;
	LakeStage *stage; /* of the chunk that writes to it, or NULL */
} IcebergTable;

/* In encode.c.  Makes rows of cells out of the rows that the stream delivers. */
typedef struct Encoder
{
	const Layout *layout;
	RowShape shape;
	int *columns; /* for each field, its place in the shape or -1 */
	FileColumn *types;
	StringInfoData row;
} Encoder;

extern Encoder *encoder_create(const Export *export, const Layout *layout, bool only_key);

/* The result lasts until the next call.  May leak into the current memory context. */
extern Bytes encode_row(Encoder *encoder, const Datum *values, const bool *nulls, RowFocus *focus);

/* In write.c.  The lake of an open table, in the layout that its columns call for. */
extern Lake *table_open_lake(const IcebergTable *table);
extern void iceberg_write_rows(Destination *destination, Chunk *chunk);
extern EventSink *iceberg_open_events(Destination *destination, Chunk *chunk);
extern void iceberg_finish(Destination *destination, Chunk *chunk);
extern void iceberg_end_chunk(Lake *lake, Chunk *chunk);
extern bool iceberg_takes_any_order(const Destination *destination);

/* In upkeep.c. */
extern bool iceberg_catch_up(Attempt *attempt);
extern void iceberg_settle(Chunk *chunk);

/* In compare.c and extras.c. */
typedef struct SourceRows
{
	SortedRows *sorted;
	int64 count;
	int64 skipped;
} SourceRows;

extern SourceRows read_source_keys(const IcebergTable *table, Lake *lake, RowFocus *focus);
extern Verification iceberg_compare(const StreamPlan *plan, const CompareRequest *request);
extern void iceberg_remove_deleted(Chunk *chunk);

/* In define.c. */
extern void iceberg_check_options(const Stream *stream);
extern void iceberg_resolve(Stream *stream, StreamPlan *plan);
extern void iceberg_check_masks(const Export *export);
extern void iceberg_mask_stored(const StreamPlan *plan, const List *changes);
extern const char *iceberg_change_key(const StreamPlan *plan, List *key, bool may_remove_rows);
extern const Check iceberg_checks[];

#endif
