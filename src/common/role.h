/*
 * Who may use incsync, and acting as another role.
 */
#ifndef INCSYNC_COMMON_ROLE_H
#define INCSYNC_COMMON_ROLE_H

typedef struct RoleSwitch
{
	Oid user;
	int security_context;
	int settings_level;
} RoleSwitch;

extern RoleSwitch role_enter(Oid role, const char *search_path);
extern void role_leave(RoleSwitch previous);

extern Oid role_lookup(const char *typed);
extern const char *role_sql_name(Oid role);
extern bool role_exists(Oid role);
extern bool role_can_login(Oid role);
extern Oid extension_owner(void);
extern void require_incsync_user(Oid role);

#endif
