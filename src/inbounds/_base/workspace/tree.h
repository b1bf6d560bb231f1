/* The files as the program sees them: the user's, with the program's changes laid over them.
 *
 * The changes are in a tree of our own, WORKSPACE/run/files, which mirrors `/`. Whatever has not
 * changed is a *stub* there: a symbolic link, with a mark, to the user's file or folder. At first
 * the whole tree is one stub. To change a folder we *spread* it, into a real folder with a stub for
 * each entry. To change a file we copy it over its stub. Deleting, renaming and listing then need
 * nothing more.
 *
 * This runs between fork and exec, and inside other libraries' allocators. So it allocates nothing,
 * and it asks the kernel directly, since libc's names are taken by `overlay.c`.
 */

#define VARIABLE "INBOUNDS_WORKSPACE"
#define STUB "/./././." /* as in folder.py */
#define STUB_LENGTH (sizeof STUB - 1)
#define UNLISTED "/.inbounds-unlisted" /* in a spread folder that we had no right to list */
#define CLONE_FILE 0x40049409          /* FICLONE */
#define EXCHANGE 2                     /* RENAME_EXCHANGE */
#define MOST_LINKS 40
#define LARGEST_COPY (1ll << 30) /* bytes, where the file system cannot share them */

static char workspace[PATH_MAX]; /* empty if there is no overlay */
static char tree[PATH_MAX];
static char settings[1 << 16]; /* strings: this library, Python's site folder, writable paths */
static const char *site_folder, *writable;
static const char *const SYSTEM[] = {"/dev", "/proc", "/sys", workspace, NULL};

/* What a call means to do with a path. */
enum intent {
    LOOK = 0,
    CHANGE = 1, /* its contents or attributes, or create it */
    EMPTY = 2,  /* as CHANGE, but the old contents are not needed */
    CREATE = 3, /* fail if it exists */
    ENTRY = 4,  /* delete, move or replace it */
    INTENT = 7,
    FOLLOW = 8, /* a flag: the last name too may be a symbolic link */
};

struct place {
    char seen[PATH_MAX]; /* by the program, with no links. The root is "" */
    char real[PATH_MAX];
    enum { OURS, USERS, DIRECT } owner; /* writes to a DIRECT place go through */
    bool missing;
};

static int fail(int error) {
    errno = error;
    return -1;
}

static int join(char *path, const char *first, const char *second) {
    size_t start = strlen(first), rest = strlen(second);
    if (start + rest >= PATH_MAX - 2) return fail(ENAMETOOLONG);
    memmove(path + start, second, rest + 1);
    memmove(path, first, start);
    return 0;
}

/* The rest of `path` if it lies in `folder`, or else NULL. */
static const char *below(const char *folder, const char *path) {
    size_t length = strlen(folder);
    bool inside = !strncmp(path, folder, length) && (path[length] == '/' || !path[length]);
    return inside ? path + length : NULL;
}

static int open_raw(const char *path, int flags, mode_t mode) {
    return syscall(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC, mode);
}

static int open_in_workspace(const char *name, int flags) {
    char path[PATH_MAX];
    return join(path, workspace, name) ? -1 : open_raw(path, flags, 0600);
}

static int status_of(const char *path, struct stat *status) {
    return syscall(SYS_newfstatat, AT_FDCWD, *path ? path : "/", status, AT_SYMLINK_NOFOLLOW);
}

static int read_link(int folder, const char *path, char *target) {
    ssize_t length = syscall(SYS_readlinkat, folder, path, target, PATH_MAX - 1);
    if (length < 0) return -1;
    target[length] = '\0';
    return 0;
}

static bool is_stub(const char *target) { return !strncmp(target, STUB, STUB_LENGTH); }

static int path_of(int descriptor, char *path) {
    if (descriptor == AT_FDCWD) return syscall(SYS_getcwd, path, PATH_MAX) < 0 ? -1 : 0;
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    return read_link(AT_FDCWD, link, path) ? fail(EBADF) : 0;
}

/* Let `entry`, in a folder of ours, stand for the user's. A symbolic link stands for itself. */
static int mirror(const char *users, bool may_be_link, int folder, const char *entry) {
    char target[PATH_MAX];
    if (!may_be_link || read_link(AT_FDCWD, users, target)) {
        if ((may_be_link && errno != EINVAL) || join(target, STUB, users)) return -1;
    }
    return syscall(SYS_symlinkat, target, folder, entry);
}

/* `read_link` for an entry of our tree. In an unlisted folder, entries are mirrored on demand. */
static int read_entry(const char *entry, char *target) {
    if (!read_link(AT_FDCWD, entry, target)) return 0;
    if (errno != ENOENT) return -1;

    char users[PATH_MAX];
    const char *name = strrchr(entry, '/');
    strcpy(target, entry);
    target[name - entry] = '\0';
    if (join(target, target, UNLISTED) || read_link(AT_FDCWD, target, users)) return fail(ENOENT);
    if (!join(users, users, name)) mirror(users, true, AT_FDCWD, entry);
    return read_link(AT_FDCWD, entry, target);
}

static bool is_system(const char *seen) {
    for (const char *const *folder = SYSTEM; *folder; folder++)
        if (!strcmp(*folder, seen)) return true;
    return false;
}

static bool is_writable(const char *seen) {
    for (const char *path = writable; *path; path += strlen(path) + 1)
        if (!strcmp(path, seen)) return true;
    return false;
}

/* Go down one absolute path. Returns 1 if a link or a `..` has changed it, to be walked anew. */
static int walk(char *path, bool follow, struct place *place) {
    char target[PATH_MAX];
    const char *rest = below(tree, path) ?: path;
    *place->seen = '\0';
    place->missing = false;
    place->owner = read_link(AT_FDCWD, tree, target) ? OURS : USERS;
    strcpy(place->real, place->owner == OURS ? tree : "");

    while (*(rest += strspn(rest, "/"))) {
        size_t length = strcspn(rest, "/");
        char name[NAME_MAX + 2] = "/";
        if (length > NAME_MAX) return fail(ENAMETOOLONG);
        memcpy(name + 1, rest, length);
        rest += length;
        bool is_last = !rest[strspn(rest, "/")];

        if (!strcmp(name, "/.")) continue;
        if (!strcmp(name, "/..")) {
            *(strrchr(place->seen, '/') ?: place->seen) = '\0';
            return join(path, place->seen, rest) ?: 1;
        }
        if (join(place->seen, place->seen, name) || join(place->real, place->real, name)) return -1;

        if (is_system(place->seen)) {
            place->owner = DIRECT;
            if (join(place->seen, place->seen, rest)) return -1;
            strcpy(place->real, place->seen);
            return below(tree, place->seen) ? strcpy(path, place->seen), 1 : 0;
        }
        if (is_writable(place->seen)) {
            place->owner = DIRECT;
            strcpy(place->real, place->seen);
        }

        bool is_ours = place->owner == OURS;
        if (is_ours ? read_entry(place->real, target) : read_link(AT_FDCWD, place->real, target)) {
            place->missing = errno == ENOENT;
            if (errno != EINVAL && !(place->missing && is_last)) return -1;
        } else if (is_ours && is_stub(target)) {
            place->owner = USERS;
            strcpy(place->real, target + STUB_LENGTH);
        } else if (follow || !is_last) {
            strrchr(place->seen, '/')[1] = '\0';
            if (*target != '/' && join(target, place->seen, target)) return -1;
            return join(path, target, rest) ?: 1;
        }
    }
    return 0;
}

static int locate(int folder, const char *path, bool follow, struct place *place) {
    char whole[PATH_MAX] = "";
    if (*path != '/' && (path_of(folder, whole) || join(whole, whole, "/"))) return -1;
    if (join(whole, whole, path)) return -1;
    if (*whole != '/') return fail(ENOTDIR);

    for (int links = 0; links < MOST_LINKS + PATH_MAX / 16; links++) {
        int result = walk(whole, follow, place);
        if (result <= 0) return result;
    }
    return fail(ELOOP);
}

/* A name in the workspace under which to prepare an entry, so that it appears all at once. */
static void name_draft(char *draft) {
    static unsigned drafts;
    char name[64];
    snprintf(name, sizeof name, "/run/draft-%ld-%u", (long)getpid(), drafts++);
    join(draft, workspace, name);
}

static int mirror_entries(const char *users, int listing, int folder) {
    char records[4096] __attribute__((aligned(8))), path[PATH_MAX];
    ssize_t size;
    while ((size = syscall(SYS_getdents64, listing, records, sizeof records)) > 0) {
        struct dirent64 *entry;
        for (ssize_t at = 0; at < size; at += entry->d_reclen) {
            entry = (struct dirent64 *)(records + at);
            if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, "..")) continue;
            if (join(path, users, "/") || join(path, path, entry->d_name)) return -1;
            bool may_be_link = entry->d_type == DT_LNK || entry->d_type == DT_UNKNOWN;
            if (mirror(path, may_be_link, folder, entry->d_name) && errno != ENOENT) return -1;
        }
    }
    return size;
}

static int spread(const char *entry, const char *users, const struct stat *status) {
    char draft[PATH_MAX];
    name_draft(draft);
    if (syscall(SYS_mkdirat, AT_FDCWD, draft, 0700)) return -1;

    int folder = open_raw(draft, O_RDONLY | O_DIRECTORY, 0);
    int listing = open_raw(*users ? users : "/", O_RDONLY | O_DIRECTORY, 0);
    int result = listing >= 0      ? mirror_entries(users, listing, folder)
                 : errno == EACCES ? syscall(SYS_symlinkat, users, folder, &UNLISTED[1])
                                   : -1;
    int error = errno;
    syscall(SYS_fchmod, folder, (status->st_mode & 07777) | 0700);
    close(listing);
    close(folder);
    if (result) return fail(error);

    if (!syscall(SYS_renameat2, AT_FDCWD, draft, AT_FDCWD, entry, EXCHANGE)) return 0;
    syscall(SYS_unlinkat, AT_FDCWD, entry, 0); /* not every file system can exchange */
    return syscall(SYS_renameat, AT_FDCWD, draft, AT_FDCWD, entry);
}

static int refuse_to_copy(const char *users) {
    char line[PATH_MAX + 200];
    int length = snprintf(line, sizeof line,
                          "inbounds: %s is over 1 GiB, so it is not copied and can only be read. "
                          "To let the script change it, pass --writable.\n", users);
    syscall(SYS_write, STDERR_FILENO, line, length);
    return fail(EFBIG);
}

static int copy(const char *entry, const char *users, const struct stat *status, bool contents) {
    char draft[PATH_MAX];
    name_draft(draft);
    int to = open_raw(draft, O_WRONLY | O_CREAT | O_EXCL, 0600);
    if (to < 0) return -1;

    ssize_t sent = 0;
    if (contents) {
        int from = open_raw(users, O_RDONLY, 0);
        if (!ioctl(to, CLONE_FILE, from))
            sent = 0;
        else if (status->st_size > LARGEST_COPY)
            sent = refuse_to_copy(users);
        else
            while ((sent = sendfile(to, from, NULL, 1 << 30)) > 0 || (sent && errno == EINTR)) {}
        if (from >= 0) close(from);
    }
    int error = errno;
    syscall(SYS_fchmod, to, status->st_mode & 07777);
    syscall(SYS_utimensat, to, NULL, (struct timespec[]){status->st_atim, status->st_mtim}, 0);
    close(to);
    return sent ? fail(error) : syscall(SYS_renameat, AT_FDCWD, draft, AT_FDCWD, entry);
}

/* If this entry is a stub, put a folder of ours in its place, or a file if `intent` needs one. */
static int take_over(const char *entry, enum intent intent) {
    char target[PATH_MAX];
    const char *users = target + STUB_LENGTH;
    struct stat status;
    if (read_entry(entry, target) || !is_stub(target)) return 0;
    if (status_of(users, &status)) return -1;

    if (S_ISDIR(status.st_mode)) return spread(entry, users, &status);
    if (!S_ISREG(status.st_mode) || intent == ENTRY) return 0;
    return copy(entry, users, &status, intent != EMPTY);
}

/* Give a place of the user's an entry in our tree. Several processes may try at once. */
static int make_ours(struct place *place, enum intent intent) {
    char *entry = place->real;
    int lock = open_in_workspace("/settings", O_RDONLY);
    if (lock < 0 || join(entry, tree, place->seen)) return -1;
    while (flock(lock, LOCK_EX) && errno == EINTR) {}

    int result = 0;
    for (char *slash = entry + strlen(tree); !result && (slash = strchr(slash, '/')); slash++) {
        *slash = '\0';
        result = take_over(entry, ENTRY);
        *slash = '/';
    }
    result = result ?: take_over(entry, intent);

    int error = errno;
    flock(lock, LOCK_UN); /* a fork may hold the descriptor too */
    close(lock);
    return result ? fail(error) : 0;
}

static bool is_folder(const char *path) {
    struct stat status;
    return !status_of(path, &status) && S_ISDIR(status.st_mode);
}

static void begin_once(void);

/* The path to give to the kernel instead, or NULL with `errno` set. It may lie in `place`. */
static const char *redirect(int folder, const char *path, int how, struct place *place) {
    begin_once();
    place->owner = DIRECT;
    if (!*workspace || !*path) return path;

    int error = errno;
    enum intent intent = how & INTENT;
    bool ends_in_slash = path[strlen(path) - 1] == '/' && intent < CREATE;
    if (locate(folder, path, (how & FOLLOW) || ends_in_slash, place)) return NULL;

    if (place->owner == USERS) {
        bool writes = place->missing ? intent != LOOK : intent != LOOK && intent != CREATE;
        /* A descriptor, or the working directory, must lead back to the name that was used. */
        bool was_moved = strcmp(place->seen, place->real) && is_folder(place->real);
        if ((writes || was_moved) && make_ours(place, intent)) return NULL;
    }
    if (ends_in_slash || !*place->real) strcat(place->real, "/");
    errno = error;
    return place->real;
}
