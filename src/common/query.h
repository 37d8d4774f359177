/*
 * Running local SQL, and query results as text.
 */
#ifndef INCSYNC_COMMON_QUERY_H
#define INCSYNC_COMMON_QUERY_H

#include "access/xlogdefs.h"
#include "common/list.h"
#include "datatype/timestamp.h"
#include "tcop/dest.h"
#include "utils/snapshot.h"

/* A small result, local or remote.  A NULL cell is SQL's NULL. */
typedef struct TextRows
{
	int nrows;
	int ncolumns;
	char **cells;
} TextRows;

extern TextRows *rows_create(int nrows, int ncolumns);
extern TextRows *rows_copy(const TextRows *rows, MemoryContext memory);
extern char *rows_text(const TextRows *rows, int row, int column);
extern char *rows_required(const TextRows *rows, int row, int column);
extern bool rows_bool(const TextRows *rows, int row, int column);
extern int64 rows_int(const TextRows *rows, int row, int column);
extern TimestampTz rows_time(const TextRows *rows, int row, int column);

extern void spi_connect(void);
extern TextRows *spi_query(const char *sql, int nargs, const char *const *args);
extern TextRows *spi_query_kept(const char *sql, int nargs, const char *const *args);
extern TextRows *spi_query_as_of(Snapshot snapshot, const char *sql);
extern TextRows *spi_read_active(const char *sql, int nargs, const char *const *args);
extern TextRows *spi_read_latest(const char *sql, int nargs, const char *const *args);
extern DestReceiver row_receiver(bool (*receive)(TupleTableSlot *, DestReceiver *));

extern char *int_to_text(int64 value);
extern const char *bool_to_text(bool value);
extern char *value_to_text(Datum value, Oid type);
extern Datum value_from_text(const char *text, Oid type);
extern char *bytes_to_text(int64 bytes);
extern char *lsn_to_text(XLogRecPtr position);
extern XLogRecPtr lsn_from_text(const char *text);
extern char *list_to_array_text(const List *strings);
extern char *oids_to_array_text(const List *oids);
extern List *list_from_array_text(const char *array);

#endif
