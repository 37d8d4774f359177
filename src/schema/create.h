/*
 * Finding a destination table by name, or creating it.
 */
#ifndef INCSYNC_SCHEMA_CREATE_H
#define INCSYNC_SCHEMA_CREATE_H

#include "common/list.h"

extern Oid destination_find(const char *typed);
extern Oid destination_create(const char *typed, const List *columns, const List *key_names);

typedef struct NewColumn
{
	const char *name;
	Oid type;
	int32 typmod;
	Oid collation;			 /* InvalidOid for that of the type */
	const char *constraints; /* SQL, or NULL */
} NewColumn;

extern char *column_type_sql(const NewColumn *column);
extern char *column_definition_sql(const NewColumn *column);

#endif
