/*
 * Temporary changes of settings, above all those that fix how values read as text.
 */
#ifndef INCSYNC_COMMON_SETTINGS_H
#define INCSYNC_COMMON_SETTINGS_H

typedef struct Setting
{
	const char *name;
	const char *value;
} Setting;

#define CATALOG_SEARCH_PATH "pg_catalog, pg_temp"

/* Ends with a NULL name. */
extern const Setting fixed_text_settings[];

extern int settings_push(void);
extern int settings_push_fixed_text(void);
extern int settings_push_standard_strings(void);
extern int settings_push_lock_timeout(const char *timeout);
extern void settings_set(const char *name, const char *value);
extern void settings_pop(int level);

extern char *value_to_fixed_text(Datum value, Oid type);
extern char *now_as_fixed_text(void);

#endif
