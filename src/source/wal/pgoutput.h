/*
 * Decoding the messages of pgoutput, in version 1 of its protocol and with values as text.
 */
#ifndef INCSYNC_SOURCE_WAL_PGOUTPUT_H
#define INCSYNC_SOURCE_WAL_PGOUTPUT_H

#include "access/xlogdefs.h"
#include "common/list.h"
#include "datatype/timestamp.h"

typedef enum MessageKind
{
	LOG_BEGIN = 'B',
	LOG_COMMIT = 'C',
	LOG_ORIGIN = 'O',
	LOG_RELATION = 'R',
	LOG_TYPE = 'Y',
	LOG_INSERT = 'I',
	LOG_UPDATE = 'U',
	LOG_DELETE = 'D',
	LOG_TRUNCATE = 'T'
} MessageKind;

/* Stands for a value that an update left as it was in the TOAST table, and that is not logged. */
extern char unchanged_value[];

/* Stands for text that this database's encoding cannot hold, which is an error only for whoever
 * needs it. */
extern char undecodable_value[];
extern void require_decoded(const char *value);

typedef struct LoggedColumn
{
	char *name;
	Oid type;
	bool is_in_identity;
} LoggedColumn;

typedef struct LoggedRow
{
	int count;
	char **values; /* NULL if the message has no such row */
} LoggedRow;

typedef struct LoggedTransaction
{
	XLogRecPtr position; /* where the commit record begins; in LOG_COMMIT, where it ends */
	TimestampTz committed_at;
	TransactionId xid;
} LoggedTransaction;

typedef struct LogMessage
{
	MessageKind kind;
	LoggedTransaction transaction; /* of LOG_BEGIN and LOG_COMMIT */
	Oid table;
	List *columns; /* of LoggedColumn */
	LoggedRow old_row;
	bool old_row_is_whole; /* else it has only the replica identity */
	LoggedRow new_row;
	List *truncated; /* OIDs */
} LogMessage;

extern LogMessage pgoutput_decode(const char *data, int length, int encoding);
extern LogMessage pgoutput_peek(const char *data, int length, int encoding);

#endif
