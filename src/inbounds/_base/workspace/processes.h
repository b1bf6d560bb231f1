/* The part of `overlay.c` that is about other programs: starting, loading and talking to them. */

/* Starting. A child keeps the variables that put it in the workspace, whatever it is given. */

enum { KEPT = 3, LONGEST_VARIABLE = 1 << 14 };

struct variables {
    char text[KEPT][LONGEST_VARIABLE];
};

static size_t count_of(char *const *list) {
    size_t count = 0;
    while (list && list[count]) count++;
    return count;
}

/* Make the list in `name` begin with `first`. `list` has room for one more variable. */
static void put_first(char **list, Text name, Text first, char *text) {
    size_t length = strlen(name);
    while (*list && strncmp(*list, name, length)) list++;
    Text rest = *list ? *list + length : "";
    if (!strncmp(rest, first, strlen(first))) return;
    if (length + strlen(first) + strlen(rest) + 2 > LONGEST_VARIABLE) return;

    stpcpy(stpcpy(stpcpy(stpcpy(text, name), first), *rest ? ":" : ""), rest);
    if (!*list) list[1] = NULL;
    *list = text;
}

static char **keeping(char *const *given, char **list, struct variables *room) {
    size_t count = count_of(given);
    if (count) memcpy(list, given, count * sizeof *list);
    list[count] = NULL;
    if (*workspace) {
        put_first(list, VARIABLE "=", workspace, room->text[0]);
        put_first(list, "LD_PRELOAD=", settings, room->text[1]);
        put_first(list, "PYTHONPATH=", site_folder, room->text[2]);
    }
    return list;
}

/* With `searched`, a bare name is left for libc to look up in PATH. */
#define PREPARE_START(searched, failure)                                                \
    struct place place;                                                                 \
    struct variables room;                                                              \
    char *list[count_of(variables) + KEPT + 1];                                         \
    bool is_path = !searched || strchr(path, '/');                                      \
    if (is_path && !(path = program_at(path, &place))) return failure;                  \
    variables = keeping(variables, list, &room)

/* A program that the kernel finds by itself keeps its name, which a script may want to know. */
static Text program_at(Text path, struct place *place) {
    struct stat named, meant;
    Text real = redirect(AT_FDCWD, path, FOLLOW, place);
    if (!real || syscall(SYS_newfstatat, AT_FDCWD, path, &named, 0) || status_of(real, &meant))
        return real;
    return named.st_dev == meant.st_dev && named.st_ino == meant.st_ino ? path : real;
}

typedef char *const *List;

STAND_IN(int, execve, (Text path, List arguments, List variables)) {
    PREPARE_START(false, -1);
    return syscall(SYS_execve, path, arguments, variables);
}

STAND_IN(int, execvpe, (Text path, List arguments, List variables)) {
    PREPARE_START(true, -1);
    return NEXT(execvpe)(path, arguments, variables);
}

STAND_IN(int, execv, (Text path, List arguments)) { return our_execve(path, arguments, environ); }

STAND_IN(int, execvp, (Text path, List arguments)) { return our_execvpe(path, arguments, environ); }

#define SPAWN(name, searched)                                                           \
    STAND_IN(int, name, (pid_t *pid, Text path, void *actions, void *options,           \
                         List arguments, List variables)) {                             \
        PREPARE_START(searched, errno);                                                 \
        return NEXT(name)(pid, path, actions, options, arguments, variables);           \
    }

SPAWN(posix_spawn, false)
SPAWN(posix_spawnp, true)

STAND_IN(int, posix_spawn_file_actions_addopen,
         (void *actions, int file, Text path, int flags, mode_t mode)) {
    REDIRECT(AT_FDCWD, path, opening(flags), errno);
    return NEXT(posix_spawn_file_actions_addopen)(actions, file, path, flags, mode);
}

STAND_IN(int, posix_spawn_file_actions_addchdir_np, (void *actions, Text path)) {
    REDIRECT(AT_FDCWD, path, FOLLOW, errno);
    return NEXT(posix_spawn_file_actions_addchdir_np)(actions, path);
}

/* Libraries. The dynamic linker opens files by itself, and would miss a newly compiled one. */

__attribute__((noinline)) static Text library_at(Text path) {
    static __thread char chosen[PATH_MAX];
    struct place place;
    if (!path || !strchr(path, '/') || strchr(path, '$')) return path;
    Text real = program_at(path, &place);
    return real && real != path ? strcpy(chosen, real) : path;
}

/* It searches the folders that its caller names, so ours must end in a jump, and not in a call. */
#ifndef __clang__
__attribute__((optimize("O2")))
#endif
void *dlopen(Text path, int flags) {
    static void *(*next)(Text, int);
    if (!next) next = dlsym(RTLD_NEXT, "dlopen");
    return next(library_at(path), flags);
}

/* Sockets. Their paths must be short, so each is made in the workspace, with a link in our tree. */

static Text socket_path(const struct sockaddr_un *address, socklen_t size, char *path) {
    size_t start = offsetof(struct sockaddr_un, sun_path);
    if (!*workspace || !address || size <= start || size > sizeof *address) return NULL;
    if (address->sun_family != AF_UNIX || !*address->sun_path) return NULL;
    memcpy(path, address->sun_path, size - start);
    path[size - start] = '\0';
    return path;
}

static int set_address(struct sockaddr_un *address, Text path) {
    if (strlen(path) >= sizeof address->sun_path) return fail(ENAMETOOLONG);
    strcpy(address->sun_path, path);
    return 0;
}

STAND_IN(int, bind, (int socket, const struct sockaddr_un *address, socklen_t size)) {
    char given[sizeof *address], draft[PATH_MAX];
    Text path = socket_path(address, size, given);
    REDIRECT(AT_FDCWD, path, CREATE, -1);
    if (!path || path_place.owner == DIRECT) return NEXT(bind)(socket, address, size);

    struct sockaddr_un moved = {AF_UNIX};
    name_draft(draft);
    if (syscall(SYS_symlinkat, draft, AT_FDCWD, path))
        return fail(errno == EEXIST ? EADDRINUSE : errno);
    return set_address(&moved, draft) ?: NEXT(bind)(socket, &moved, sizeof moved);
}

STAND_IN(int, connect, (int socket, const struct sockaddr_un *address, socklen_t size)) {
    char given[sizeof *address];
    Text path = socket_path(address, size, given);
    REDIRECT(AT_FDCWD, path, FOLLOW, -1);
    if (!path) return NEXT(connect)(socket, address, size);

    struct sockaddr_un moved = {AF_UNIX};
    return set_address(&moved, path) ?: NEXT(connect)(socket, &moved, sizeof moved);
}

/* Shared memory and semaphores are real. A killed process cannot remove its own, so the names of
 * new ones are written down for `janitor.py`. */

static void note_shared(Text prefix, Text name, int flags) {
    char line[PATH_MAX];
    if (!*workspace || !(flags & O_EXCL) || join(line, prefix, name + strspn(name, "/"))) return;
    int file = open_in_workspace("/run/shared", O_WRONLY | O_CREAT | O_APPEND);
    syscall(SYS_write, file, line, strlen(line) + 1);
    close(file);
}

STAND_IN(int, shm_open, (Text name, int flags, mode_t mode)) {
    /* Before glibc 2.34 it is in librt, which a module may have loaded for itself alone. */
    __typeof__(&our_shm_open) next =
        NEXT(shm_open) ?: dlsym(dlopen("librt.so.1", RTLD_LAZY), "shm_open");
    int file = next(name, flags, mode);
    if (file >= 0) note_shared("", name, flags);
    return file;
}

STAND_IN(void *, sem_open, (Text name, int flags, mode_t mode, unsigned value)) {
    void *semaphore = NEXT(sem_open)(name, flags, mode, value);
    if (semaphore) note_shared("sem.", name, flags);
    return semaphore;
}
