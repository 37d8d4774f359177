/*
 * Catching the error of a piece of work, and telling what kind of error it is.
 */
#ifndef INCSYNC_COMMON_ERROR_H
#define INCSYNC_COMMON_ERROR_H

#define ENUM_LABEL_HINT "Add the label with ALTER TYPE ... ADD VALUE, then run the stream again."

/* Where PostgreSQL refuses a query because row_security is off, and what to do about it. */
#define ROW_SECURITY_FUNCTION "check_enable_rls"
#define ROW_SECURITY_HINT \
	"Give the reading role BYPASSRLS, or set the stream's option row_security to true to " \
	"accept the rows that the policies let through."

/*
 * Kinds of our own errors that their SQLSTATE does not tell apart.  Raise one with
 * ereport_domain(ERROR, kind, ...).  The message domain stays with an error however often that is
 * copied and thrown again, no client sees it, and no SQL can set it.
 */
#define ERROR_TRANSIENT "incsync-transient"			 /* the same step may work a moment later */
#define ERROR_FROM_SOURCE "incsync-source"			 /* with the SQLSTATE that the source sent */
#define ERROR_FROM_DESTINATION "incsync-destination" /* the same, for a destination server */
#define ERROR_LOGIN_REFUSED "incsync-login"			 /* by a source that is up */
#define ERROR_TIMEOUT "incsync-timeout"				 /* of a run, which is no cancel */
#define ERROR_MISSING_TABLE "incsync-no-table"		 /* at the source */
#define ERROR_SCHEMA_BEHIND "incsync-behind" /* option copy_schema has a change to follow first */
#define ERROR_TOO_MANY_REJECTED "incsync-rejected" /* with the SQLSTATE of the last row */
#define ERROR_MISSING_KEY "incsync-no-key"		   /* in a definition */
#define ERROR_NOT_INCREMENTAL "incsync-construct"  /* in the query of a dynamic table */
#define ERROR_REBUILD_IS_QUICKER "incsync-rebuild" /* than to go on with the changes of one */

extern ErrorData *catch_error(void (*work)(void *), void *argument);
extern ErrorData *catch_all_but_cancel(void (*work)(void *), void *argument);
extern void rehearse(void (*work)(void *), void *argument);
extern bool error_is(const ErrorData *error, const char *kind);
extern bool error_is_cancel(const ErrorData *error);
extern bool error_is_of_data(const ErrorData *error);
extern bool error_is_conflict(const ErrorData *error);
extern bool error_raised_by(const ErrorData *error, const char *core_function);
extern char *error_summary(const ErrorData *error);

#endif
