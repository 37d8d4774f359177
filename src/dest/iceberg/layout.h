/*
 * The fields, the key and the partitions of an Iceberg table.
 */
#ifndef INCSYNC_DEST_ICEBERG_LAYOUT_H
#define INCSYNC_DEST_ICEBERG_LAYOUT_H

#include "common/document.h"
#include "dest/files/export.h"
#include "format/cell.h"

typedef struct Field Field;

struct Field
{
	int id;
	int element_id; /* of a list */
	char *name;
	FileColumn type;
	int number;		/* of its column in the layout's table, or 0 */
	char *mask;		/* the rule that its values have had, or NULL */
	bool is_copied; /* and so no stamp, and no column that the source has lost */

	/* Set by layout_plan, and not saved. */
	int column;					   /* in the stream's shape, or -1 */
	const Field *predecessor;	   /* in the stored layout, if its values must be converted */
	const SourceColumn *masked_by; /* whose mask those are to get, or NULL */
};

/* Layouts are stored with these numbers. */
typedef enum PartitionTransform
{
	BY_IDENTITY,
	BY_YEAR,
	BY_MONTH,
	BY_DAY,
	BY_HOUR,
	BY_BUCKET
} PartitionTransform;

typedef struct PartitionField
{
	int id; /* 0 until it is known to the table */
	char *name;
	PartitionTransform transform;
	int buckets;
	int source;	  /* index into the fields */
	char *column; /* as option partition_by has it, which a rename leaves behind */
} PartitionField;

typedef struct Layout
{
	List *fields;
	List *key;			/* indexes into the fields */
	List *partitioning; /* of PartitionField */
	Oid table;			/* at the source, if it tells columns by their numbers */
	int schema_id;
	int spec_id;
	int last_field_id;
	int last_partition_id;
	char
		*database; /* the identity of that table's, since a restored one may give it the same OID */
} Layout;

/* What it takes to go from one layout to the next. */
typedef struct LayoutChange
{
	bool is_visible;	/* to readers */
	bool needs_rewrite; /* of all files */
	bool needs_index;	/* anew */
} LayoutChange;

static inline const Field *
layout_field(const Layout *layout, int index)
{
	return list_nth(layout->fields, index);
}

extern Layout *layout_empty(void);
extern char *layout_to_json(const Layout *layout);
extern Layout *layout_from_json(const char *json);

/* The index of a field that is no source's column, or -1. */
extern int layout_find_stamp(const Layout *layout, const char *name);

/* For people. */
extern char *describe_layout_fields(const Layout *layout);

/* As Iceberg's JSON has them. */
extern char *iceberg_type_name(const FileColumn *type);
extern char *field_type_json(const Field *field);
extern char *layout_schema_json(const Layout *layout);
extern char *layout_spec_fields_json(const Layout *layout);
extern char *layout_spec_json(const Layout *layout);

/* In evolve.c.  Without keeps_values, a column of an unrelated type begins empty. */
extern Layout *layout_plan(const Export *export, const Layout *stored, bool keeps_values);
extern LayoutChange layout_compare(const Layout *stored, const Layout *planned);
extern bool layout_has_column(const Layout *stored, const StreamPlan *plan, const char *name);

/* In partition.c. */
extern void partition_by_check_syntax(const char *typed);
extern bool partition_spec_fits(Document *spec, const Layout *layout);
extern List *partitioning_plan(const Stream *stream, const Layout *stored, const Layout *planned);
extern char *partition_transform_name(const PartitionField *field);
extern FileColumn partition_type(const Layout *layout, const PartitionField *field);

/* Appends a cell for each partition field. */
extern void partition_of_row(const Layout *layout, const Cell *row, StringInfo out);

#endif
