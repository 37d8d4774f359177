/*
 * Temporary changes of settings, above all those that fix how values read as text.
 */
#include "postgres.h"

#include "storage/proc.h"
#include "utils/guc.h"
#include "utils/timestamp.h"

#include "common/query.h"
#include "common/settings.h"

/* Under these, a value has one text form on every server, and it loses nothing. */
const Setting fixed_text_settings[] = {
	{"DateStyle", "ISO, YMD"}, {"IntervalStyle", "postgres"}, {"extra_float_digits", "3"},
	{"TimeZone", "UTC"},	   {"bytea_output", "hex"},		  {"lc_monetary", "C"},
	{"array_nulls", "on"},	   {"xmloption", "content"},	  {NULL, NULL},
};

/* What is set from here on holds until settings_pop, or an abort. */
int
settings_push(void)
{
	return NewGUCNestLevel();
}

int
settings_push_fixed_text(void)
{
	int level = settings_push();

	for (const Setting *setting = fixed_text_settings; setting->name; setting++)
		settings_set(setting->name, setting->value);
	return level;
}

/* Stored SQL must keep its meaning, whatever the session makes of a backslash. */
int
settings_push_standard_strings(void)
{
	int level = settings_push();

	settings_set("standard_conforming_strings", "on");
	return level;
}

/*
 * While DDL waits for one long reader, all other readers wait for it.  A user's own limit
 * stands.
 */
int
settings_push_lock_timeout(const char *timeout)
{
	int level = settings_push();

	if (LockTimeout == 0)
		settings_set("lock_timeout", timeout);
	return level;
}

void
settings_set(const char *name, const char *value)
{
	(void) set_config_option(name, value, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0,
							 false);
}

/* Also undoes any SET that user code ran meanwhile. */
void
settings_pop(int level)
{
	AtEOXact_GUC(false, level);
}

char *
value_to_fixed_text(Datum value, Oid type)
{
	int level = settings_push_fixed_text();
	char *text = value_to_text(value, type);

	settings_pop(level);
	return text;
}

char *
now_as_fixed_text(void)
{
	return value_to_fixed_text(TimestampTzGetDatum(GetCurrentTimestamp()), TIMESTAMPTZOID);
}
