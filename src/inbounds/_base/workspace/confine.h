/* A second line of defence. A program that goes around libc would not meet `overlay.c`, so the
 * kernel is asked to refuse its writes. Kernels before Linux 5.19 cannot, and then nothing is done.
 */

/* Landlock's numbers, which are the same on every architecture. Older headers lack them. */
enum { CREATE_RULESET = 444, ADD_RULE = 445, RESTRICT_SELF = 446, ASK_VERSION = 1, BENEATH = 1 };
#define RIGHTS_ON_FILES 0x4002ull   /* to write, and to truncate */
#define RIGHTS_ON_FOLDERS 0x3ff0ull /* to make, remove and move entries */
#define RIGHT_TO_TRUNCATE 0x4000ull /* from version 3 on */

static void allow(int rules, const char *path, uint64_t rights) {
    struct __attribute__((packed)) {
        uint64_t rights;
        int32_t place;
    } rule = {is_folder(path) ? rights : rights & RIGHTS_ON_FILES, open_raw(path, O_PATH, 0)};
    syscall(ADD_RULE, rules, BENEATH, &rule, 0);
    close(rule.place);
}

int inbounds_can_confine(void) { return syscall(CREATE_RULESET, NULL, 0, ASK_VERSION) >= 3; }

/* For this process and all that it starts. */
static void confine(void) {
    long version = syscall(CREATE_RULESET, NULL, 0, ASK_VERSION);
    if (version < 2) return;

    uint64_t rights = RIGHTS_ON_FILES | RIGHTS_ON_FOLDERS;
    if (version < 3) rights &= ~RIGHT_TO_TRUNCATE;
    int rules = syscall(CREATE_RULESET, &rights, sizeof rights, 0);
    for (const char *const *folder = SYSTEM; *folder; folder++) allow(rules, *folder, rights);
    for (const char *path = writable; *path; path += strlen(path) + 1) allow(rules, path, rights);

    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    syscall(RESTRICT_SELF, rules, 0);
    close(rules);
}
