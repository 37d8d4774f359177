/*
 * The statements that make, change and drop an object.  Each function returns a list of them.
 */
#ifndef INCSYNC_MIRROR_DDL_H
#define INCSYNC_MIRROR_DDL_H

#include "mirror/internal.h"

/*
 * A statement for a user is the plain one, whatever hinders it.  To be run, it leaves out what is
 * hindered, and is one that keeps readers waiting least.  Then a NULL stands for a commit.
 */
typedef enum Purpose
{
	FOR_USER,
	FOR_RUNNING
} Purpose;

extern List *ddl_create(const Mirror *mirror, const SchemaObject *object, Purpose purpose);

/* Whether the statements of its parent make it too. */
extern bool ddl_makes_with_parent(const SchemaObject *original, Purpose purpose);

/* For one that has a copy.  NIL if that can only be dropped and made again, or is a table. */
extern List *ddl_alter(const SchemaObject *original, Purpose purpose);
extern bool table_is_large(const SchemaObject *table, Purpose purpose);
extern char *validation_statement(const SchemaObject *object, const char *name);
extern List *ddl_drop(const SchemaObject *copy);
extern List *ddl_rename(const SchemaObject *copy, const char *schema, const char *name);

/* In tables.c. */
extern List *ddl_create_table(const Mirror *mirror, const SchemaObject *table, Purpose purpose);
extern bool table_is_made_with(const SchemaObject *part, Purpose purpose);
extern List *ddl_add_column(const SchemaObject *column, Purpose purpose);
extern List *ddl_alter_column(const SchemaObject *column, Purpose purpose);
extern bool column_outgrows_copy(const SchemaObject *column);
extern bool column_is_generated_anew(const SchemaObject *column, Purpose purpose);
extern char *ddl_link(const SchemaObject *link);
extern char *ddl_alter_table(const SchemaObject *table, const char *format, ...)
	pg_attribute_printf(2, 3);
/* In respell.c. */
extern char *respell_statement(char *sql);

#endif
