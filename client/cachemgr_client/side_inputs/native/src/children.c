// Passes the tracing on to child processes. Each start is logged, and the child confirms it once this
// library is loaded there. Python takes a start without an answer, as of a static program, as untracked.
#include "trace.h"

#include <elf.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define TRACE "_CACHEMGR_TRACE="
#define PRELOAD "LD_PRELOAD="
#define STARTS_WITH(text, prefix) (!strncmp(text, prefix, sizeof prefix - 1))

static function original_execve, original_execvpe, original_posix_spawn, original_posix_spawnp;
static function original_system, original_popen;

// Reads the name of a program's dynamic loader. False for what is not a 64-bit ELF file.
static bool loader_of(const char *program, char name[128], bool *is_elf) {
    Elf64_Ehdr file;
    Elf64_Phdr segment;
    int descriptor = open(program, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    *is_elf = pread(descriptor, &file, sizeof file, 0) == sizeof file && !memcmp(&file, ELFMAG, SELFMAG);
    bool found = false;
    for (int i = 0; *is_elf && file.e_ident[EI_CLASS] == ELFCLASS64 && !found && i < file.e_phnum; i++) {
        if (pread(descriptor, &segment, sizeof segment, file.e_phoff + i * sizeof segment) <= 0) break;
        found = segment.p_type == PT_INTERP && pread(descriptor, name, 127, segment.p_offset) > 0;
    }
    if (descriptor >= 0) close(descriptor);
    return found;
}

// A program that was built for another libc would complain of this library, or refuse to start.
static bool can_load_library(const char *program) {
    char theirs[128] = "", ours[128] = "";
    bool is_elf;
    if (!loader_of(program, theirs, &is_elf)) return !is_elf;
    return loader_of("/proc/self/exe", ours, &is_elf) && !strcmp(theirs, ours);
}

// Logs the start, and writes the variable that tells the child where to report.
static uint32_t announce(const char *program, char variable[160]) {
    static atomic_uint families;
    uint32_t family = event_log.family ? event_log.family : ++families;
    uint64_t thread = event_log.family ? event_log.thread : (uintptr_t)pthread_self();
    char path[PATH_MAX];
    bool has_path = strchr(program, '/') && absolute_path(AT_FDCWD, program, path);
    emit(START, family, !event_log.family, has_path ? path : program);
    snprintf(variable, 160, TRACE "%s,%" PRIu64 ",%" PRIu64 ",%" PRIu32, event_log.path, event_log.inode,
             thread, family);
    return family;
}

struct call {
    function original;
    const char *program;
    long arguments[5]; // those before the environment
    int count;
};

static long call_with(struct call call, char *const *environment) {
    long all[7] = {0};
    memcpy(all, call.arguments, sizeof call.arguments);
    all[call.count] = (long)environment;
    return call.original(all[0], all[1], all[2], all[3], all[4], all[5], 0);
}

// Both exec, if it returns, and posix_spawn give something other than 0 when they have failed.
static long start(struct call call, char *const *environment) {
    if (!is_heard()) return call_with(call, environment);
    size_t count = 0, kept = 0;
    const char *preloaded = "";
    for (; environment && environment[count]; count++) {
        if (STARTS_WITH(environment[count], PRELOAD)) preloaded = strchr(environment[count], '=') + 1;
    }
    char *traced[count + 3], trace[160], preload[sizeof PRELOAD + PATH_MAX + strlen(preloaded) + 1];
    for (size_t i = 0; i < count; i++) {
        if (!STARTS_WITH(environment[i], PRELOAD)) traced[kept++] = environment[i];
    }
    snprintf(preload, sizeof preload, PRELOAD "%s%s%s", event_log.library, *preloaded ? ":" : "", preloaded);
    traced[kept++] = preload;
    traced[kept++] = trace;
    traced[kept] = NULL;

    uint32_t family = announce(call.program, trace);
    bool is_traced = is_observed_thread() && can_load_library(call.program);
    long result = call_with(call, is_traced ? traced : environment);
    if ((int)result) emit(FAILED, family, !event_log.family, call.program);
    return result;
}

static long hook_execve(char *program, char **arguments, char **environment) {
    return start((struct call){original_execve, program, {(long)program, (long)arguments}, 2}, environment);
}

static long hook_execvpe(char *program, char **arguments, char **environment) {
    return start((struct call){original_execvpe, program, {(long)program, (long)arguments}, 2}, environment);
}

static long hook_execv(char *program, char **arguments) { return hook_execve(program, arguments, environ); }
static long hook_execvp(char *program, char **arguments) { return hook_execvpe(program, arguments, environ); }

static long hook_posix_spawn(long id, char *program, long actions, long options, long arguments,
                             char **environment) {
    struct call call = {original_posix_spawn, program, {id, (long)program, actions, options, arguments}, 5};
    return start(call, environment);
}

static long hook_posix_spawnp(long id, char *program, long actions, long options, long arguments,
                              char **environment) {
    struct call call = {original_posix_spawnp, program, {id, (long)program, actions, options, arguments}, 5};
    return start(call, environment);
}

static long exec_list(long (*exec)(char *, char **, char **), char *program, va_list list,
                      bool has_environment) {
    va_list counting;
    va_copy(counting, list);
    size_t count = 1;
    while (va_arg(counting, char *)) count++;
    va_end(counting);
    char *arguments[count];
    for (size_t i = 0; i < count; i++) arguments[i] = va_arg(list, char *);
    return exec(program, arguments, has_environment ? va_arg(list, char **) : environ);
}

#define DEFINE_EXEC_LIST(name, exec, has_environment)                                                        \
    static long hook_##name(char *program, ...) {                                                            \
        va_list list;                                                                                        \
        va_start(list, program);                                                                             \
        long result = exec_list(exec, program, list, has_environment);                                       \
        va_end(list);                                                                                        \
        return result;                                                                                       \
    }
DEFINE_EXEC_LIST(execl, hook_execve, false)
DEFINE_EXEC_LIST(execle, hook_execve, true)
DEFINE_EXEC_LIST(execlp, hook_execvpe, false)

static char *append_quoted(char *end, const char *text) {
    *end++ = '\'';
    for (; *text; text++) {
        if (*text == '\'') end = stpcpy(end, "'\\'");
        *end++ = *text;
    }
    return stpcpy(end, "'");
}

// libc starts the shell without going through an import, so that shell is told to start a traced one.
static long through_shell(function original, const char *command, long mode) {
    if (!command || !is_heard()) return original((long)command, mode, 0, 0, 0, 0, 0);
    char trace[160];
    announce("/bin/sh", trace);
    // Unlike the other hooks this one may allocate, as the functions that it stands for do.
    char *line = is_observed_thread() ? malloc(4 * (strlen(command) + PATH_MAX) + 512) : NULL;
    if (line) {
        char *end = append_quoted(stpcpy(stpcpy(line, trace), " " PRELOAD), event_log.library);
        append_quoted(stpcpy(end, "${LD_PRELOAD:+:$LD_PRELOAD} exec /bin/sh -c "), command);
    }
    long result = original((long)(line ? line : command), mode, 0, 0, 0, 0, 0);
    free(line);
    return result;
}

static long hook_system(const char *command) { return through_shell(original_system, command, 0); }
static long hook_popen(const char *command, long mode) {
    return through_shell(original_popen, command, mode);
}

static function unused;
#define ROW(name, original) {#name, PROCESSES, hook_##name, &original}
const struct hook process_hooks[] = {
    ROW(execve, original_execve),
    ROW(execvpe, original_execvpe),
    ROW(posix_spawn, original_posix_spawn),
    ROW(posix_spawnp, original_posix_spawnp),
    ROW(system, original_system),
    ROW(popen, original_popen),
    ROW(execv, unused),
    ROW(execvp, unused),
    ROW(execl, unused),
    ROW(execle, unused),
    ROW(execlp, unused),
    {0},
};

// Takes the two variables out again, so that the program sees the environment that it was given.
// A shell has its own getenv and unsetenv, which do not work yet.
bool join_parent(void) {
    bool is_child = false;
    for (char **each = environ; each && *each; each++) {
        is_child |= 4 == sscanf(*each, TRACE "%63[^,],%" SCNu64 ",%" SCNu64 ",%" SCNu32, event_log.path,
                                &event_log.inode, &event_log.thread, &event_log.family);
    }
    if (!is_child) return false;
    char **kept = environ;
    for (char **each = environ; *each; each++) {
        if (STARTS_WITH(*each, TRACE)) continue;
        if (STARTS_WITH(*each, PRELOAD)) {
            char *libraries = strchr(*each, '=') + 1, *others = strchr(libraries, ':');
            snprintf(event_log.library, PATH_MAX, "%.*s", (int)strcspn(libraries, ":"), libraries);
            if (!others) continue;
            memmove(libraries, others + 1, strlen(others));
        }
        *kept++ = *each;
    }
    *kept = NULL;
    return true;
}
