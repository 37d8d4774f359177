/*
 * The views and tables in schema incsync that belong to a dynamic table.
 */
#ifndef INCSYNC_DYNAMIC_OBJECTS_H
#define INCSYNC_DYNAMIC_OBJECTS_H

#include "catalog/objectaddress.h"

#include "catalog/streams.h"

#define OBJECT_SCHEMA "incsync"

/* Each name but that of the query's view ends in one of these and a number, which counts from 1. */
#define SOURCE_VIEW "source"
#define PRIVATE_LOG "log"
#define STORED_ROWS "groups"

extern char *object_name(int32 stream_id, const char *kind, int number);
extern char *object_sql_name(int32 stream_id, const char *kind, int number);
extern Oid object_find(int32 stream_id, const char *kind, int number);
extern List *objects_of_kind(int32 stream_id, const char *kind);
extern Oid object_create_view(const Stream *stream, const char *name, Query *query);
extern void object_create_table(const Stream *stream, const char *name, const List *columns);
extern bool object_has_index(const char *table, const List *columns);
extern void object_provide_index(const char *table, const List *columns, const char *method);
extern void object_belongs_to(const ObjectAddress *object, const Stream *stream);
extern void object_drop(Oid catalog, Oid object);

#endif
