/*
 * How a source's types and collations correspond to those of this database.
 */
#ifndef INCSYNC_SOURCE_TYPES_H
#define INCSYNC_SOURCE_TYPES_H

#include "source/table.h"

typedef struct LocalType
{
	Oid type;
	int32 typmod;
	bool is_substitute;
	char *remote_name; /* SQL for a type of a destination server, for which the others stand in;
						  else NULL */
} LocalType;

extern bool type_is_built_in(Oid type);
extern TableName local_type_name(Oid type);
extern ElementType local_element_type(Oid type);
extern bool type_is_integer(Oid type);
extern bool type_has_portable_binary(Oid type);
extern bool column_has_base_type(const SourceColumn *column, Oid type);
extern bool column_can_be_assigned(const SourceColumn *column, Oid type);

extern LocalType local_type_of(Reader *reader, const SourceColumn *column);
extern LocalType type_at_server(Reader *reader, const SourceColumn *column, Reader *server,
								bool may_be_constrained);
extern Oid local_collation_of(const SourceColumn *column);
extern SourceColumn *make_local_column(const char *name, Oid type, int32 typmod, Oid collation);

/* Takes a value as its type prints it, and spells alike those that the type takes for equal. */
extern char *column_canonical_text(const SourceColumn *column, char *printed);

#endif
