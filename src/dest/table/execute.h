/*
 * Running statements on a destination table, wherever it is.  For use inside dest/.
 */
#ifndef INCSYNC_DEST_TABLE_EXECUTE_H
#define INCSYNC_DEST_TABLE_EXECUTE_H

#include "utils/tuplestore.h"

#include "dest/table/target.h"
#include "site/upload.h"

/* Each has the stage's rows in the target's shape, and returns how many rows it has processed. */
extern int64 target_execute(const Target *target, Tuplestorestate *stage, TupleDesc descriptor,
							const char *sql, DestReceiver *dest);

/* For a statement that prints values, which it then does as a source does. */
extern int64 target_execute_printing(const Target *target, Tuplestorestate *stage,
									 TupleDesc descriptor, const char *sql, DestReceiver *dest);

/* For a stage whose columns are all text, in place of the target's. */
extern void target_execute_over_texts(const Target *target, Tuplestorestate *stage,
									  TupleDesc descriptor, const char *sql);

/* For a statement without a stage.  The first writes no row of the table. */
extern TextRows *target_query(const Target *target, const char *sql);
extern void target_write(const Target *target, const char *sql);

/* Another server is asked only once for as long as its description is kept. */
extern const TextRows *target_catalog_query(const Target *target, const char *sql);

/* For a table of another server.  The first returns the flags of site/site.h. */
extern int target_prepare_server(const Target *target);
extern List *target_upload_columns(const Target *target);
extern bool remote_trigger_fires(const Target *target, const RemoteTrigger *trigger);

#endif
