/*
 * The SQL that reads a source table.  The table's alias is always "s".
 */
#ifndef INCSYNC_SOURCE_DEPARSE_H
#define INCSYNC_SOURCE_DEPARSE_H

#include "source/table.h"

extern char *deparse_from(const SourceTable *table);
extern char *deparse_column(const SourceColumn *column);
extern char *deparse_value(const SourceColumn *column);
extern char *deparse_literal(const SourceColumn *column, const char *text);
extern char *deparse_operator(const SourceColumn *column, const char *name);
extern char *deparse_compare(const SourceColumn *column, const char *name, const char *right);
extern char *deparse_null_test(const SourceColumn *column, bool is_null);
extern char *deparse_as_text(const SourceColumn *column, const char *expression);
extern char *deparse_printed(const char *expression);
extern char *deparse_conversion(const SourceColumn *column, Oid wanted, const char *time_zone);

extern char *deparse_exists(const SourceTable *table, const List *conditions);
extern char *deparse_row_hash(const List *columns);
extern char *deparse_order(const List *columns);
extern char *deparse_after(const List *columns, const List *position);

extern char *deparse_select(const ScanLayout *layout, const char *from);
extern char *deparse_type_probe(const ScanLayout *layout);

#endif
