/*
 * Sending rows to a destination server: into a table, or as the stage of a statement.
 */
#ifndef INCSYNC_SITE_UPLOAD_H
#define INCSYNC_SITE_UPLOAD_H

#include "access/tupdesc.h"
#include "nodes/pg_list.h"
#include "tcop/dest.h"

typedef struct UploadColumn
{
	int place;			   /* among the values of a row */
	Oid carrier;		   /* their type here */
	const char *name;	   /* in a table */
	const char *type;	   /* SQL, in a stage */
	const char *collation; /* the same, or NULL */
	bool needs_text;	   /* there it has a type whose binary form is not that of its carrier */
} UploadColumn;

typedef struct Upload Upload;

/* Each takes the flags of site/site.h, and a list of UploadColumn. */
extern Upload *upload_to_table(const char *server, int flags, const List *columns,
							   const char *table);
extern Upload *upload_to_stage(const char *server, int flags, const List *columns, const char *sql);

/* Under settings_push_fixed_text.  Only a stage has the tag. */
extern void upload_row(Upload *upload, const Datum *values, const bool *nulls, int64 tag);

/* Then a stage with SITE_MAY_GATHER must take no more rows. */
extern bool upload_has_gathered_enough(const Upload *upload);

/* As site_execute. */
extern int64 upload_finish(Upload *upload, DestReceiver *receiver);

#endif
