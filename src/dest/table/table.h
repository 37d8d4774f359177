/*
 * A table as a destination, in this database or on another server.  All but its method table is
 * for use inside dest/.
 */
#ifndef INCSYNC_DEST_TABLE_TABLE_H
#define INCSYNC_DEST_TABLE_TABLE_H

#include "dest/table/sinks.h"
#include "run/run.h"

extern const DestinationMethods table_destination;

/* In table.c. */
extern void plan_check_not_own_source(const StreamPlan *plan);
extern Target *plan_open_matched_target(const StreamPlan *plan, LOCKMODE lock);
extern Target *plan_open_target(const StreamPlan *plan, LOCKMODE lock);
extern WriteMethod target_write_method(const Target *target, const Pass *pass);
extern void table_check_rows(const Destination *destination, const Run *run);
extern void table_write_through_sink(Destination *destination, Chunk *chunk,
									 Quarantine *quarantine);
extern void report_own_source(const StreamPlan *plan);
extern Keeping table_keeping(const Stream *stream);
extern Destination *table_open_destination(const StreamPlan *plan, LOCKMODE lock);
extern void table_close_destination(Destination *destination);
extern void table_write_rows(Destination *destination, Chunk *chunk);
extern bool table_rows_depend_on_each_other(const Stream *stream, const ErrorData *error);
extern EventSink *table_open_events(Destination *destination, Chunk *chunk);
extern void table_finish_chunk(Destination *destination, Chunk *chunk);

/* The other methods, each in the file of its name. */
extern const Check table_checks[];
extern void table_resolve_key(Stream *stream, const StreamPlan *plan, bool destination_exists);
extern void table_define_resolve(Stream *stream, StreamPlan *plan);
extern void table_define_complete(Stream *stream, StreamPlan *plan);
extern Warning *table_evolve_column(const StreamPlan *plan, const ColumnChange *change,
									bool follows);
extern void table_evolve_with_definition(Stream *stream, const StreamPlan *plan);
extern bool choose_column(const StreamPlan *plan, const SourceColumn *column,
						  bool may_be_constrained, NewColumn *chosen);
extern NewColumn column_to_add(const StreamPlan *plan, const SourceColumn *column);
extern const char *table_change_key(const StreamPlan *plan, List *key, bool may_remove_rows);
extern void target_check_masks(const Target *target);
extern void table_mask_stored(const StreamPlan *plan, const List *changes);
extern void table_deletes_check(const StreamPlan *plan, bool overwriting);
extern void table_deletes_apply(Chunk *chunk);
extern int64 table_remove_misplaced(const StreamPlan *plan, RowFocus *focus);
extern Verification table_compare(const StreamPlan *plan, const CompareRequest *request);
extern char *table_differing_rows(const StreamPlan *plan, RowFocus *focus);
extern List *table_explain(const Destination *destination, const Checkpoint *checkpoint);

/* Those that a table has on any server. */
#define TABLE_METHODS \
	.keeping = table_keeping, .compares_rows = true, .checks = table_checks, \
	.resolve = table_define_resolve, .change_column = table_evolve_column, \
	.change_key = table_change_key, .mask_stored = table_mask_stored, \
	.open = table_open_destination, .close = table_close_destination, \
	.streams_of_children = table_streams_of_children, .is_empty = table_is_empty, \
	.storage = table_storage, .premises = table_premises, \
	.takes_any_order = table_takes_rows_in_any_order, .write_rows = table_write_rows, \
	.check_rows = table_check_rows, .rows_depend_on_each_other = table_rows_depend_on_each_other, \
	.open_events = table_open_events, .finish = table_finish_chunk, \
	.remove_deleted = table_deletes_apply, .remove_misplaced = table_remove_misplaced, \
	.compare = table_compare, .differing_rows = table_differing_rows, .explain = table_explain

#endif
