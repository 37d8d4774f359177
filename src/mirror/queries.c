/*
 * The SQL that reads definitions, from PostgreSQL 13 on.
 *
 * An id is an object's address in pg_depend.  The JSON has the fields of a SchemaObject, where a
 * flag is set by any text.  "behind" is the id of another row of the catalogs, whose dependencies
 * count as the object's own: a view's rule, say.
 */
#include "postgres.h"

#include "access/transam.h"
#include "utils/builtins.h"

#include "common/names.h"
#include "common/query.h"
#include "mirror/object.h"
#include "mirror/queries.h"

#define IS_USERS "oid >= " CppAsString2(FirstNormalObjectId)
#define ID(row) "concat_ws('.', " row ".tableoid, " row ".oid, 0)"
#define ID_IN(catalog, oid) "concat_ws('.', '" catalog "'::regclass::oid, " oid ", 0)"
#define COLUMN_ID(table, number) "concat_ws('.', 'pg_class'::regclass::oid, " table ", " number ")"
#define FLAG(condition) "CASE WHEN " condition " THEN '' END"
#define SCHEMA_OF(oid) "(SELECT nspname FROM pg_namespace WHERE oid = " oid ")"
#define DEPENDENT "concat_ws('.', d.classid, d.objid, d.objsubid)"
#define REFERENCED "concat_ws('.', d.refclassid, d.refobjid, d.refobjsubid)"

/* What follows a prefix that has the object's name. */
#define AFTER(prefix, text) "substr(" text ", length(" prefix ") + 1)"

#define COLLATE_CLAUSE(collation, type) \
	"(SELECT format(' COLLATE %I.%I', " SCHEMA_OF( \
		"collnamespace") ", collname) FROM pg_collation WHERE oid = " collation \
						 " AND oid <> (SELECT typcollation FROM pg_type WHERE oid = " type "))"

#define USER_SCHEMAS \
	"SELECT oid, tableoid, xmin, nspname FROM pg_namespace WHERE nspname !~ '^pg_' AND nspname NOT IN ('information_schema', 'incsync')"

/*
 * The xmin of a row stands for its content, as in source/survey.c.  That of pg_class would also
 * change with each TRUNCATE, and is wanted only to tell that a materialized view was refreshed.
 * That of a trigger changes whenever a destination server silences it.
 */
/* clang-format off */
const char version_query[] =
	"WITH n AS (" USER_SCHEMAS "), r AS (SELECT oid, xmin, relkind, (relname, relnamespace, relowner, relacl, reloptions, relrowsecurity, relforcerowsecurity, relreplident, relpersistence)::text AS facts,"
	"  reltoastrelid FROM pg_class WHERE relnamespace IN (SELECT oid FROM n))"
	" SELECT concat(count(*), '/', sum(hashtext(concat(what, ' ', version) COLLATE \"C\"))) FROM (SELECT oid, xmin::text FROM n"
	" UNION ALL SELECT oid, concat(facts, CASE relkind WHEN 'm' THEN xmin END) FROM r"
	" UNION ALL SELECT oid, reloptions::text FROM pg_class WHERE reloptions IS NOT NULL AND oid IN (SELECT reltoastrelid FROM r)"
	" UNION ALL SELECT attrelid, xmin::text FROM pg_attribute WHERE attnum > 0 AND attrelid IN (SELECT oid FROM r WHERE relkind NOT IN ('i', 'S'))"
	" UNION ALL SELECT indexrelid, xmin::text FROM pg_index WHERE indrelid IN (SELECT oid FROM r)"
	" UNION ALL SELECT inhrelid, xmin::text FROM pg_inherits WHERE inhrelid IN (SELECT oid FROM r)"
	" UNION ALL SELECT oid, xmin::text FROM pg_attrdef WHERE adrelid IN (SELECT oid FROM r)"
	" UNION ALL SELECT oid, CASE WHEN tgisinternal AND tgparentid = 0 THEN xmin::text ELSE g::text END FROM pg_trigger g WHERE tgrelid IN (SELECT oid FROM r)"
	" UNION ALL SELECT oid, xmin::text FROM pg_rewrite WHERE ev_class IN (SELECT oid FROM r)"
	" UNION ALL SELECT seqrelid, xmin::text FROM pg_sequence WHERE seqrelid IN (SELECT oid FROM r)"
	" UNION ALL SELECT oid, xmin::text FROM pg_constraint WHERE connamespace IN (SELECT oid FROM n)"
	" UNION ALL SELECT oid, xmin::text FROM pg_type WHERE " IS_USERS " AND typnamespace IN (SELECT oid FROM n)"
	" UNION ALL SELECT oid, xmin::text FROM pg_proc WHERE " IS_USERS " AND pronamespace IN (SELECT oid FROM n)"
	" UNION ALL SELECT oid, xmin::text FROM pg_collation WHERE " IS_USERS
	" UNION ALL SELECT oid, xmin::text FROM pg_enum UNION ALL SELECT oid, xmin::text FROM pg_policy"
	" UNION ALL SELECT oid, xmin::text FROM pg_statistic_ext UNION ALL SELECT oid, xmin::text FROM pg_extension"
	" UNION ALL SELECT objoid, xmin::text FROM pg_description WHERE obj" IS_USERS " OR classoid = 'pg_namespace'::regclass"
	" UNION ALL SELECT oid, rolname::text FROM pg_roles) v(what, version)";

#define RELATION_KIND "CASE c.relkind WHEN 'v' THEN 'view' WHEN 'm' THEN 'materialized view' WHEN 'S' THEN 'sequence' ELSE 'table' END"
#define TYPE_KIND "CASE t.typtype WHEN 'e' THEN 'enum' WHEN 'd' THEN 'domain' WHEN 'r' THEN 'range' ELSE 'composite' END"
#define ROUTINE_KIND "CASE p.prokind WHEN 'a' THEN 'aggregate' ELSE 'function' END"

/*
 * Here a partition's reference is its parent, and a sequence's the table that owns it.  A view
 * needs what it reads.  A range type's extra is its multirange.  An identity's sequence is part of
 * its column, and a foreign table that is a partition counts as a plain one.
 */
const char outline_query[] =
	"WITH n AS (" USER_SCHEMAS "), parts AS (SELECT " DEPENDENT " AS id, " REFERENCED " AS owner, deptype FROM pg_depend d WHERE deptype IN ('i', 'e') AND objsubid = 0"
	"  AND objid >= " CppAsString2(FirstNormalObjectId) " AND classid NOT IN ('pg_trigger'::regclass, 'pg_rewrite'::regclass)),"
	" o(kind, id, fields) AS (SELECT 'schema', " ID("n") ", jsonb_build_object('name', nspname) FROM n"
	" UNION ALL SELECT 'extension', " ID("e") ", jsonb_build_object('name', extname, 'extra', " SCHEMA_OF("extnamespace") ") FROM pg_extension e"
	" UNION ALL SELECT " RELATION_KIND ", " ID("c") ", jsonb_build_object('schema', nspname, 'name', relname, 'reference', CASE"
	"   WHEN relispartition THEN (SELECT " ID_IN("pg_class", "inhparent") " FROM pg_inherits WHERE inhrelid = c.oid)"
	"   WHEN relkind = 'S' THEN (SELECT " ID_IN("pg_class", "min(refobjid::bigint)") " FROM pg_depend WHERE (classid, objid, refclassid, deptype) = (c.tableoid, c.oid, c.tableoid, 'a')) END)"
	"  FROM pg_class c JOIN n ON n.oid = relnamespace WHERE (relkind IN ('r', 'p', 'v', 'm', 'S') OR (relkind = 'f' AND relispartition)) AND relname <> '" POSITIONS_TABLE "'"
	" UNION ALL SELECT " TYPE_KIND ", " ID("t") ", jsonb_build_object('schema', nspname, 'name', typname, 'extra', (SELECT m.typname FROM pg_range r"
	"   JOIN pg_type m ON m.oid = (to_jsonb(r)->>'rngmultitypid')::oid WHERE t.typtype = 'r' AND rngtypid = t.oid))"
	"  FROM pg_type t JOIN n ON n.oid = typnamespace WHERE typtype IN ('e', 'd', 'r', 'c')"
	" UNION ALL SELECT " ROUTINE_KIND ", " ID("p") ", jsonb_build_object('schema', nspname, 'name', proname, 'arguments', oidvectortypes(proargtypes))"
	"  FROM pg_proc p JOIN n ON n.oid = pronamespace"
	" UNION ALL SELECT 'collation', " ID("c") ", jsonb_build_object('schema', nspname, 'name', collname) FROM pg_collation c JOIN n ON n.oid = collnamespace"
	" UNION ALL SELECT 'other', id, (SELECT jsonb_build_object('name', identity, 'definition', type, 'extra', nspname) FROM pg_identify_object(classid, objid, 0))"
	"  FROM (SELECT " DEPENDENT " AS id, classid, objid, nspname FROM pg_depend d JOIN n ON (refclassid, refobjid) = (n.tableoid, n.oid)"
	"   WHERE classid = ANY ('{pg_operator, pg_opclass, pg_conversion, pg_ts_config, pg_ts_dict, pg_ts_parser, pg_ts_template}'::regclass[])"
	"   OR (classid = 'pg_type'::regclass AND objid IN (SELECT oid FROM pg_type WHERE typtype = 'b'))"
	"   OR (classid = 'pg_class'::regclass AND objid IN (SELECT oid FROM pg_class WHERE relkind = 'f' AND NOT relispartition))) others"
	"  WHERE NOT EXISTS (SELECT FROM parts WHERE parts.id = others.id))"
	" SELECT kind, id, NULL, fields FROM o WHERE NOT EXISTS (SELECT FROM parts WHERE parts.id = o.id)"
	" UNION ALL SELECT '" LINK_PART_OF "', id, owner, NULL FROM parts"
	" UNION ALL SELECT DISTINCT '" LINK_NEEDS "', " ID_IN("pg_class", "ev_class") ", " ID_IN("pg_class", "refobjid") ", NULL::jsonb FROM pg_rewrite w"
	"  JOIN pg_depend ON (classid, objid, refclassid) = (w.tableoid, w.oid, 'pg_class'::regclass) WHERE ev_type = '1' AND w." IS_USERS;

/* They go by the ids in "chosen".  col also has the attributes of composite types. */
static const char chosen_rows[] =
	" nsp AS (SELECT n.*, id FROM chosen JOIN pg_namespace n ON (n.tableoid, n.oid) = (class, chosen.oid)),"
	" rel AS (SELECT c.*, id, nspname FROM chosen JOIN pg_class c ON (c.tableoid, c.oid) = (class, chosen.oid) JOIN pg_namespace n ON n.oid = relnamespace),"
	" typ AS (SELECT t.*, id, nspname FROM chosen JOIN pg_type t ON (t.tableoid, t.oid) = (class, chosen.oid) JOIN pg_namespace n ON n.oid = typnamespace),"
	" fun AS (SELECT p.*, id, nspname FROM chosen JOIN pg_proc p ON (p.tableoid, p.oid) = (class, chosen.oid) JOIN pg_namespace n ON n.oid = pronamespace),"
	" col AS (SELECT attrelid, attnum, attname, atttypid, atttypmod, attcollation, attnotnull, attgenerated, attidentity, attislocal, attinhcount, attstattarget,"
	"   attstorage, attoptions, attacl, %s AS compression, " COLUMN_ID("attrelid", "attnum") " AS id, whole.id AS parent, relkind, relowner"
	"  FROM (SELECT oid, id, relkind, relowner FROM rel WHERE relkind <> 'S' UNION ALL SELECT typrelid, id, 'c', typowner FROM typ) whole"
	"  JOIN pg_attribute ON attrelid = whole.oid AND attnum > 0 AND NOT attisdropped),"
	" ind AS (SELECT i.*, x.relname, x.reloptions, rel.nspname, rel.id AS parent, k.oid AS constraint_oid, contype, " ID("x") " AS index_id,"
	"   CASE WHEN k.oid IS NULL OR x.relispartition THEN " ID("x") " ELSE " ID("k") " END AS id, (SELECT inhparent FROM pg_inherits WHERE inhrelid = x.oid) AS whole,"
	"   " AFTER("format('CREATE %%sINDEX %%I ON %%s%%I.%%I ', CASE WHEN indisunique THEN 'UNIQUE ' END, x.relname, CASE x.relkind WHEN 'I' THEN 'ONLY ' END, rel.nspname, rel.relname)", "pg_get_indexdef(x.oid)") " AS tail"
	"  FROM rel JOIN pg_index i ON indrelid = rel.oid JOIN pg_class x ON x.oid = indexrelid"
	"  LEFT JOIN pg_constraint k ON (conrelid, conindid) = (indrelid, indexrelid) AND contype IN ('p', 'u', 'x') WHERE indisvalid OR x.relkind = 'I'),"
	" seq AS (SELECT c.*, " ID("c") " AS id, nspname, seqtypid, deptype, " REFERENCED " AS owner, format('INCREMENT BY %%s MINVALUE %%s MAXVALUE %%s START WITH %%s CACHE %%s %%sCYCLE',"
	"   seqincrement, seqmin, seqmax, seqstart, seqcache, CASE WHEN NOT seqcycle THEN 'NO ' END) AS options"
	"  FROM pg_sequence JOIN pg_class c ON c.oid = seqrelid JOIN pg_namespace n ON n.oid = relnamespace"
	"  LEFT JOIN pg_depend d ON (classid, objid, refclassid) = (c.tableoid, c.oid, c.tableoid) AND deptype IN ('a', 'i')"
	"  WHERE CASE deptype WHEN 'i' THEN refobjid ELSE c.oid END IN (SELECT oid FROM rel)),";

#define OPTIONS_OF(array) "(SELECT string_agg(format('%I=%L', option_name, option_value), ', ') FROM pg_options_to_table(" array "))"
#define ROLE_NAME(oid) "CASE WHEN " oid " <> 0 THEN pg_get_userbyid(" oid ") END"
#define ROUTINE_OPTION(name, oid) "CASE WHEN " oid " <> 0 THEN format('" name " = %s.%I', (SELECT pronamespace::regnamespace FROM pg_proc WHERE oid = " oid "), (SELECT proname FROM pg_proc WHERE oid = " oid ")) END"
#define TRAILING(pattern, text) "regexp_replace(" text ", '" pattern "$', '')"

/* Each gives a kind, an id, a parent and the fields.  Parents come first. */
static const char *const definition_parts[] = {
	"SELECT 'schema', id, NULL, jsonb_build_object('name', nspname) FROM nsp",

	"SELECT 'collation', id, NULL, jsonb_build_object('schema', " SCHEMA_OF("collnamespace") ", 'name', collname, 'definition', concat_ws(', ',"
	"  CASE collprovider WHEN 'i' THEN 'provider = icu' WHEN 'b' THEN 'provider = builtin' ELSE 'provider = libc' END,"
	"  CASE collprovider WHEN 'c' THEN format('lc_collate = %L, lc_ctype = %L', collcollate, collctype)"
	"   ELSE format('locale = %L', coalesce(j->>'colllocale', j->>'colliculocale', collcollate)) END,"
	"  CASE WHEN NOT collisdeterministic THEN 'deterministic = false' END, 'rules = ' || quote_literal(j->>'collicurules')))"
	" FROM chosen JOIN pg_collation c ON (c.tableoid, c.oid) = (class, chosen.oid), to_jsonb(c) j",

	"SELECT " TYPE_KIND ", id, NULL, jsonb_build_object('schema', nspname, 'name', typname, 'definition', CASE typtype"
	"  WHEN 'd' THEN concat(format_type(typbasetype, typtypmod), " COLLATE_CLAUSE("t.typcollation", "t.typbasetype") ")"
	"  WHEN 'r' THEN concat_ws(', ', 'subtype = ' || format_type(rngsubtype, NULL),"
	"   (SELECT format('subtype_opclass = %s.%I', opcnamespace::regnamespace, opcname) FROM pg_opclass WHERE oid = rngsubopc AND NOT opcdefault),"
	"   'collation =' || substr(" COLLATE_CLAUSE("rngcollation", "rngsubtype") ", 9), " ROUTINE_OPTION("canonical", "rngcanonical") ", " ROUTINE_OPTION("subtype_diff", "rngsubdiff") ") END,"
	"  'extra', format_type((to_jsonb(r)->>'rngmultitypid')::oid, NULL)) FROM typ t LEFT JOIN pg_range r ON rngtypid = t.oid",

	"SELECT 'label', " ID("e") ", id, jsonb_build_object('name', enumlabel) FROM typ JOIN pg_enum e ON enumtypid = typ.oid ORDER BY enumsortorder",

	"SELECT 'domain default', id || ' default', id, jsonb_build_object('definition', pg_get_expr(typdefaultbin, 0), 'behind', id) FROM typ WHERE typdefaultbin IS NOT NULL",

	"SELECT 'domain not null', id || ' not null', id, jsonb_build_object('name', (SELECT min(conname::text) FROM pg_constraint WHERE contypid = typ.oid AND contype = 'n')) FROM typ WHERE typnotnull",

	"SELECT " ROUTINE_KIND ", id, NULL, jsonb_build_object('schema', nspname, 'name', proname, 'arguments', oidvectortypes(proargtypes),"
	"  'variant', CASE prokind WHEN 'p' THEN 'PROCEDURE' WHEN 'a' THEN 'AGGREGATE' ELSE 'FUNCTION' END, 'extra', (SELECT lanname FROM pg_language WHERE oid = prolang),"
	"  'definition', CASE WHEN prokind <> 'a' THEN " AFTER("format('CREATE OR REPLACE %s %I.%I', CASE prokind WHEN 'p' THEN 'PROCEDURE' ELSE 'FUNCTION' END, nspname, proname)", "pg_get_functiondef(p.oid)")
	"  ELSE format('(%s) (%s)', CASE pronargs WHEN 0 THEN '*' ELSE pg_get_function_arguments(p.oid) END, concat_ws(', ', " ROUTINE_OPTION("SFUNC", "aggtransfn") ","
	"   'STYPE = ' || format_type(aggtranstype, NULL), 'SSPACE = ' || nullif(aggtransspace, 0), 'INITCOND = ' || quote_literal(agginitval), " ROUTINE_OPTION("FINALFUNC", "aggfinalfn") ","
	"   CASE WHEN aggfinalextra THEN 'FINALFUNC_EXTRA' END, 'FINALFUNC_MODIFY = ' || CASE aggfinalmodify WHEN 'r' THEN 'READ_ONLY' WHEN 's' THEN 'SHAREABLE' ELSE 'READ_WRITE' END,"
	"   " ROUTINE_OPTION("COMBINEFUNC", "aggcombinefn") ", " ROUTINE_OPTION("SERIALFUNC", "aggserialfn") ", " ROUTINE_OPTION("DESERIALFUNC", "aggdeserialfn") ","
	"   " ROUTINE_OPTION("MSFUNC", "aggmtransfn") ", " ROUTINE_OPTION("MINVFUNC", "aggminvtransfn") ", 'MSTYPE = ' || format_type(nullif(aggmtranstype, 0), NULL),"
	"   'MSSPACE = ' || nullif(aggmtransspace, 0), 'MINITCOND = ' || quote_literal(aggminitval), " ROUTINE_OPTION("MFINALFUNC", "aggmfinalfn") ", CASE WHEN aggmfinalextra THEN 'MFINALFUNC_EXTRA' END,"
	"   'MFINALFUNC_MODIFY = ' || CASE aggmfinalmodify WHEN 'r' THEN 'READ_ONLY' WHEN 's' THEN 'SHAREABLE' ELSE 'READ_WRITE' END,"
	"   (SELECT format('SORTOP = OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname) FROM pg_operator WHERE oid = aggsortop), CASE aggkind WHEN 'h' THEN 'HYPOTHETICAL' END,"
	"   'PARALLEL = ' || CASE proparallel WHEN 's' THEN 'SAFE' WHEN 'r' THEN 'RESTRICTED' ELSE 'UNSAFE' END)) END)"
	" FROM fun p LEFT JOIN pg_aggregate ON aggfnoid = p.oid",

	"SELECT 'table', id, NULL, jsonb_build_object('schema', nspname, 'name', relname, 'definition', pg_get_partkeydef(oid)) FROM rel WHERE relkind IN ('r', 'p', 'f')",

	/* The extra has the privileges that its owner lacks on what it reads. */
	"SELECT " RELATION_KIND ", id, NULL, jsonb_build_object('schema', nspname, 'name', relname, 'definition', " TRAILING(";", "pg_get_viewdef(c.oid)") ","
	"  'variant', CASE relkind WHEN 'v' THEN " OPTIONS_OF("reloptions") " END, 'behind', (SELECT " ID("w") " FROM pg_rewrite w WHERE ev_class = c.oid AND ev_type = '1'))"
	" || jsonb_build_object('extra', (SELECT string_agg(DISTINCT p, ' ') FROM pg_rewrite w JOIN pg_depend ON (classid, objid, refclassid) = (w.tableoid, w.oid, 'pg_class'::regclass)"
	" JOIN pg_class t ON t.oid = refobjid AND t.oid <> c.oid AND t.relkind NOT IN ('c', 'i', 'I', 'S'), unnest('{SELECT, INSERT, UPDATE, DELETE}'::text[]) p WHERE ev_class = c.oid"
	" AND (NOT CASE WHEN refobjsubid > 0 AND p <> 'DELETE' THEN has_column_privilege(c.relowner, t.oid, refobjsubid::int2, p) ELSE has_table_privilege(c.relowner, t.oid, p) END"
	" OR (t.relrowsecurity AND (t.relforcerowsecurity OR NOT pg_has_role(c.relowner, t.relowner, 'USAGE')) AND NOT (SELECT rolsuper OR rolbypassrls FROM pg_roles WHERE oid = c.relowner)))))"
	" FROM rel c WHERE relkind IN ('v', 'm')",

	/* The extra changes with each refresh. */
	"SELECT 'contents', id || ' contents', id, jsonb_build_object('extra', (SELECT xmin::text FROM pg_class WHERE oid = rel.oid)) FROM rel WHERE relkind = 'm' AND relispopulated",

	"SELECT CASE relkind WHEN 'c' THEN 'attribute' ELSE 'column' END, id, parent, jsonb_build_object('name', attname, 'extra', format_type(atttypid, atttypmod),"
	"  'definition', concat(format_type(atttypid, atttypmod), " COLLATE_CLAUSE("attcollation", "atttypid") "),"
	"  'variant', '(' || pg_get_expr(adbin, adrelid) || CASE attgenerated WHEN 's' THEN ') STORED' ELSE ') VIRTUAL' END, 'behind', " ID("f") ","
	"  'is_inherited', " FLAG("attinhcount > 0 OR relkind IN ('v', 'm')") ", 'is_local', " FLAG("attislocal") ")"
	" FROM col LEFT JOIN pg_attrdef f ON (adrelid, adnum) = (attrelid, attnum) AND attgenerated <> '' ORDER BY attrelid, attnum",

	"SELECT 'default', " ID("f") ", id, jsonb_build_object('definition', pg_get_expr(adbin, adrelid)) FROM col JOIN pg_attrdef f ON (adrelid, adnum) = (attrelid, attnum) AND attgenerated = ''",

	"SELECT 'not null', CASE WHEN k.oid IS NULL THEN id || ' not null' ELSE " ID("k") " END, id, jsonb_build_object('name', conname, 'is_unvalidated', " FLAG("NOT convalidated") ","
	"  'is_local', " FLAG("coalesce(conislocal, attislocal)") ", 'is_inherited', " FLAG("attinhcount > 0 AND EXISTS (SELECT FROM pg_inherits JOIN pg_attribute p ON p.attrelid = inhparent"
	"   WHERE inhrelid = col.attrelid AND p.attname = col.attname AND p.attnotnull)") ")"
	" FROM col LEFT JOIN pg_constraint k ON (conrelid, contype, conkey[1]) = (attrelid, 'n', attnum) WHERE attnotnull",

	"SELECT 'sequence', id, NULL, jsonb_build_object('schema', nspname, 'name', relname, 'definition', format('AS %s %s', format_type(seqtypid, NULL), options)) FROM seq WHERE deptype IS DISTINCT FROM 'i'",

	"SELECT 'ownership', id || ' ownership', id, jsonb_build_object('reference', owner) FROM seq WHERE deptype = 'a'",

	"SELECT 'identity', seq.id, col.id, jsonb_build_object('schema', nspname, 'name', relname, 'definition', options, 'variant', CASE attidentity WHEN 'a' THEN 'ALWAYS' ELSE 'BY DEFAULT' END)"
	" FROM seq JOIN col ON col.id = owner WHERE deptype = 'i'",

	"SELECT CASE WHEN relispartition THEN 'partition' ELSE 'inheritance' END, concat(id, ' in ', inhparent), id, jsonb_build_object('reference', " ID_IN("pg_class", "inhparent") ","
	"  'definition', pg_get_expr(relpartbound, oid), 'extra', CASE WHEN relispartition THEN pg_get_partition_constraintdef(oid) END) FROM rel JOIN pg_inherits ON inhrelid = oid ORDER BY inhseqno",

	"SELECT CASE WHEN whole IS NOT NULL THEN 'index part' ELSE CASE contype WHEN 'p' THEN 'primary key' WHEN 'u' THEN 'unique' WHEN 'x' THEN 'exclusion' ELSE 'index' END END,"
	"  id, parent, jsonb_build_object('schema', nspname, 'name', relname, 'behind', index_id, 'reference', 'pg_class'::regclass::oid || '.' || whole || '.0', 'is_inherited', " FLAG("whole IS NOT NULL") ","
	"  'definition', CASE WHEN whole IS NULL THEN coalesce(pg_get_constraintdef(constraint_oid), tail) END, 'extra', tail,"
	"  'variant', CASE WHEN contype IS NULL AND indisunique THEN 'UNIQUE' WHEN contype IN ('p', 'u') THEN " OPTIONS_OF("reloptions") " END,"
	"  'columns', ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = indrelid AND attnum = ANY (indkey[0:indnkeyatts - 1]) AND indisunique AND indpred IS NULL AND indexprs IS NULL)) FROM ind",

	"SELECT CASE WHEN contypid <> 0 THEN 'domain check' WHEN contype = 'c' THEN 'check' ELSE 'foreign key' END, " ID("k") ", id, jsonb_build_object('name', conname,"
	"  'definition', " TRAILING("( NOT VALID)?", "pg_get_constraintdef(k.oid)") ", 'is_unvalidated', " FLAG("pg_get_constraintdef(k.oid) ~ ' NOT VALID$'") ","
	"  'is_inherited', " FLAG("NOT conislocal") ", 'reference', CASE contype WHEN 'f' THEN " ID_IN("pg_class", "confrelid") " END)"
	" FROM (SELECT id, oid, 0 FROM rel UNION ALL SELECT id, 0, oid FROM typ) whole(id, relation, type) JOIN pg_constraint k ON (conrelid, contypid) = (relation, type)"
	" WHERE contype IN ('c', 'f') AND conparentid = 0",

	"SELECT 'statistics', " ID("s") ", id, jsonb_build_object('schema', n.nspname, 'name', stxname, 'definition', " AFTER("format('CREATE STATISTICS %I.%I ', n.nspname, stxname)", "pg_get_statisticsobjdef(s.oid)") ")"
	" FROM rel JOIN pg_statistic_ext s ON stxrelid = rel.oid JOIN pg_namespace n ON n.oid = stxnamespace",

	/* A setting's definition is an action of ALTER TABLE, and its extra the one that undoes it.  A server keeps pg_attver for itself. */
	"SELECT 'setting', concat(id, ' ', name), id, jsonb_build_object('name', name, 'definition', format('SET (%s = %L)', option, value), 'extra', format('RESET (%s)', option))"
	" FROM (SELECT id, '', reloptions FROM rel WHERE relkind <> 'v' UNION ALL SELECT id, 'toast.', t.reloptions FROM rel JOIN pg_class t ON t.oid = rel.reltoastrelid"
	"  UNION ALL SELECT id, '', attoptions FROM col) whole(id, prefix, options), pg_options_to_table(options) p(bare, value), concat(prefix, bare) name, concat(prefix, quote_ident(bare)) option"
	" WHERE bare <> 'pg_attver'",

	"SELECT 'setting', concat(id, ' ', name), id, jsonb_build_object('name', name, 'definition', action, 'extra', undoing) FROM col JOIN pg_type t ON t.oid = atttypid, LATERAL (VALUES"
	"  ('statistics', 'SET STATISTICS ' || nullif(attstattarget, -1), 'SET STATISTICS -1'),"
	"  ('storage', 'SET STORAGE ' || ('{\"p\": \"PLAIN\", \"e\": \"EXTERNAL\", \"m\": \"MAIN\", \"x\": \"EXTENDED\"}'::jsonb->>nullif(attstorage, typstorage)::text),"
	"   'SET STORAGE ' || ('{\"p\": \"PLAIN\", \"e\": \"EXTERNAL\", \"m\": \"MAIN\", \"x\": \"EXTENDED\"}'::jsonb->>typstorage::text)),"
	"  ('compression', CASE compression WHEN 'p' THEN 'SET COMPRESSION pglz' WHEN 'l' THEN 'SET COMPRESSION lz4' END, 'SET COMPRESSION DEFAULT')) s(name, action, undoing)"
	" WHERE action IS NOT NULL AND relkind IN ('r', 'p', 'm')",

	"SELECT kind, concat(id, ' ', name), id, jsonb_build_object('name', name, 'definition', action, 'extra', undoing, 'reference', reference) FROM rel, LATERAL (VALUES"
	"  ('setting', 'logging', relpersistence = 'u' AND relkind = 'r', 'SET UNLOGGED', 'SET LOGGED', NULL),"
	"  ('setting', 'replica identity', relreplident IN ('f', 'n') AND relkind IN ('r', 'p'), CASE relreplident WHEN 'f' THEN 'REPLICA IDENTITY FULL' ELSE 'REPLICA IDENTITY NOTHING' END, 'REPLICA IDENTITY DEFAULT', NULL),"
	"  ('setting', '" TYPED_SETTING "', reloftype <> 0, 'OF ' || format_type(reloftype, NULL), 'NOT OF', NULL),"
	"  ('row security', 'enabled', relrowsecurity, 'ENABLE ROW LEVEL SECURITY', 'DISABLE ROW LEVEL SECURITY', NULL),"
	"  ('row security', 'forced', relforcerowsecurity, 'FORCE ROW LEVEL SECURITY', 'NO FORCE ROW LEVEL SECURITY', NULL)) s(kind, name, is_set, action, undoing, reference) WHERE is_set",

	"SELECT 'setting', concat(parent, ' ', name), parent, jsonb_build_object('name', name, 'definition', action, 'extra', undoing, 'reference', id) FROM ind, LATERAL (VALUES"
	"  ('replica identity', indisreplident, 'REPLICA IDENTITY USING INDEX', 'REPLICA IDENTITY DEFAULT'),"
	"  ('cluster', indisclustered, 'CLUSTER ON', 'SET WITHOUT CLUSTER')) s(name, is_set, action, undoing) WHERE is_set",

	"SELECT 'policy', " ID("p") ", id, jsonb_build_object('name', polname, 'variant', CASE WHEN polpermissive THEN 'PERMISSIVE' ELSE 'RESTRICTIVE' END, 'roles', roles, 'definition',"
	"  concat('FOR ', CASE polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE' WHEN 'd' THEN 'DELETE' ELSE 'ALL' END,"
	"   ' TO ', coalesce((SELECT string_agg(quote_ident(r), ', ') FROM unnest(roles) r), 'PUBLIC'), ' USING (' || pg_get_expr(polqual, polrelid) || ')', ' WITH CHECK (' || pg_get_expr(polwithcheck, polrelid) || ')'))"
	" FROM rel JOIN pg_policy p ON polrelid = rel.oid, LATERAL (SELECT ARRAY(SELECT pg_get_userbyid(r) FROM unnest(polroles) r WHERE r <> 0)) r(roles)",

	/* Those of dynamic tables and of extensions that manage a table are no part of its schema. */
	"SELECT 'trigger', " ID("g") ", id, jsonb_build_object('name', tgname, 'extra', CASE WHEN tgconstraint <> 0 THEN 'CONSTRAINT ' END,"
	"  'variant', CASE tgenabled WHEN 'D' THEN 'DISABLE' WHEN 'R' THEN 'ENABLE REPLICA' WHEN 'A' THEN 'ENABLE ALWAYS' END,"
	"  'definition', " AFTER("format('CREATE %sTRIGGER %I ', CASE WHEN tgconstraint <> 0 THEN 'CONSTRAINT ' END, tgname)", "pg_get_triggerdef(g.oid)") ")"
	" FROM rel JOIN pg_trigger g ON tgrelid = rel.oid WHERE NOT tgisinternal AND tgparentid = 0"
	" AND (SELECT pronamespace::regnamespace::text FROM pg_proc WHERE oid = tgfoid) !~ '^(incsync$|_timescaledb_)'",

	/* A partition's share of a trigger, if it fires otherwise than that. */
	"SELECT 'setting', concat(id, ' trigger ', g.tgname), id, jsonb_build_object('name', 'trigger ' || g.tgname, 'behind', " ID("g") ","
	" 'definition', format('%s TRIGGER %I', firing->>g.tgenabled::text, g.tgname), 'extra', format('%s TRIGGER %I', firing->>p.tgenabled::text, g.tgname))"
	" FROM rel JOIN pg_trigger g ON tgrelid = rel.oid JOIN pg_trigger p ON p.oid = g.tgparentid AND p.tgenabled <> g.tgenabled AND p.tgconstrrelid = 0,"
	" jsonb_object('{O, ENABLE, D, DISABLE, R, ENABLE REPLICA, A, ENABLE ALWAYS}') firing",

	"SELECT 'rule', " ID("w") ", id, jsonb_build_object('name', rulename, 'variant', CASE ev_enabled WHEN 'D' THEN 'DISABLE' WHEN 'R' THEN 'ENABLE REPLICA' WHEN 'A' THEN 'ENABLE ALWAYS' END,"
	"  'definition', " TRAILING(";", AFTER("format('CREATE RULE %I ', rulename)", "pg_get_ruledef(w.oid)")) ") FROM rel JOIN pg_rewrite w ON ev_class = rel.oid WHERE ev_type <> '1'",

	/* What differs from the defaults, for others than the owner.  An extra marks a default that is revoked. */
	"SELECT 'grant', concat_ws(' ', id, privilege_type, grantee), id, jsonb_build_object('name', " ROLE_NAME("grantee") ", 'definition', privilege_type,"
	"  'variant', CASE WHEN bool_or(is_grantable) THEN 'WITH GRANT OPTION' END, 'extra', " FLAG("bool_and(is_default)") ", 'roles', array_remove(ARRAY[" ROLE_NAME("grantee") "], NULL))"
	" FROM (SELECT id, relacl, relowner, 'r' FROM rel WHERE relkind <> 'S' UNION ALL SELECT id, relacl, relowner, 's' FROM seq UNION ALL SELECT id, attacl, relowner, 'c' FROM col"
	"  UNION ALL SELECT id, typacl, typowner, 'T' FROM typ UNION ALL SELECT id, proacl, proowner, 'f' FROM fun UNION ALL SELECT id, nspacl, nspowner, 'n' FROM nsp) whole(id, acl, owner, type),"
	"  LATERAL (SELECT *, false FROM aclexplode(acl) WITH ORDINALITY UNION ALL SELECT *, true FROM aclexplode(acldefault(type::\"char\", owner)) WITH ORDINALITY WHERE type IN ('T', 'f')) a(grantor, grantee, privilege_type, is_grantable, place, is_default)"
	" WHERE cardinality(acl) >= 0 AND grantee <> owner GROUP BY id, grantee, privilege_type HAVING bool_and(is_default) OR NOT bool_or(is_default) ORDER BY min(place)",
};

/* A comment with a name is on the index behind a constraint. */
static const char final_query[] =
	"SELECT * FROM o UNION ALL SELECT 'comment', concat(address, ' comment'), id, jsonb_build_object('definition', description, 'name', CASE WHEN address <> id THEN 'index' END)"
	" FROM o, unnest(ARRAY[id, CASE WHEN kind IN ('primary key', 'unique', 'exclusion') THEN fields->>'behind' END]) address"
	" JOIN pg_description ON concat_ws('.', classoid, objoid, objsubid) = address"
	" UNION ALL SELECT '" LINK_NEEDS "', id, " REFERENCED ", NULL FROM o, unnest(ARRAY[id, fields->>'behind']) address"
	" JOIN pg_depend d ON " DEPENDENT " = address AND objid >= " CppAsString2(FirstNormalObjectId);

/* clang-format on */

/* For the objects of the outline that have these ids. */
char *
definitions_query(int server_version, const List *ids)
{
	List *parts = NIL;

	for (int i = 0; i < lengthof(definition_parts); i++)
		parts = lappend(parts, psprintf("(%s)", definition_parts[i]));
	return psprintf(
		"WITH chosen AS MATERIALIZED (SELECT id, split_part(id, '.', 1)::oid AS class, split_part(id, '.', 2)::oid AS oid FROM unnest(%s::text[]) id),%s"
		" o(kind, id, parent, fields) AS (%s) %s",
		quote_literal_cstr(list_to_array_text(ids)),
		psprintf(chosen_rows, server_version >= 140000 ? "attcompression::text" : "NULL::text"),
		join_strings(parts, " UNION ALL "), final_query);
}
