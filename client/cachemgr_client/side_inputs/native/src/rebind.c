// Points the loaded objects' imports of libc at the hooks, by rewriting the slots that the loader filled.
#include "trace.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef __x86_64__
enum { CALL_SLOT = R_X86_64_JUMP_SLOT, ADDRESS_SLOT = R_X86_64_GLOB_DAT, POINTER = R_X86_64_64 };
#define FIRST_GLIBC "GLIBC_2.2.5"
#else
enum { CALL_SLOT = R_AARCH64_JUMP_SLOT, ADDRESS_SLOT = R_AARCH64_GLOB_DAT, POINTER = R_AARCH64_ABS64 };
#define FIRST_GLIBC "GLIBC_2.17"
#endif

static void *hook_dlsym(void *handle, const char *name);
static function original_dlsym;
static const struct hook dlsym_hooks[] = {{"dlsym", FILES | PROCESSES, hook_dlsym, &original_dlsym}, {0}};
static const struct hook *const tables[] = {call_hooks, process_hooks, dlsym_hooks};

static const struct hook *by_name[1024]; // open addressing: a large library imports thousands of names
static bool is_go;

static const struct hook **place_of(const char *name) {
    size_t place = hash_text(0, name) % COUNT(by_name);
    while (by_name[place] && strcmp(by_name[place]->name, name)) place = (place + 1) % COUNT(by_name);
    return &by_name[place];
}

static bool starts_with_any(const char *name, const char *const *starts) {
    while (*starts && strncmp(name, *starts, strlen(*starts))) starts++;
    return *starts;
}
#define IS_NAMED(...) starts_with_any(name, (const char *const[]){__VA_ARGS__, NULL})

static enum group groups_of(const char *path, bool is_program) {
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    if (IS_NAMED("libc.so", "libc-2", "ld-linux", "ld-musl", "ld-2", "libpthread", "libdl.so", "libdl-2"))
        return 0;
    if (IS_NAMED("libnss_", "linux-vdso")) return 0;
    if (event_log.family) return FILES | SOCKETS | PROCESSES | VARYING;
    // Python's hooks see what these do, and know why. Conda's libraries are at "lib-dynload/../../name".
    const char *standard = strstr(path, "/lib-dynload/");
    bool is_standard = standard && standard + strlen("/lib-dynload/") == name;
    if (is_program || IS_NAMED("libpython3")) return PROCESSES;
    if (is_standard && !IS_NAMED("_sqlite3", "_dbm", "_gdbm")) return PROCESSES;
    if (IS_NAMED("libzmq")) return 0; // it carries a notebook's output
    if (IS_NAMED("libssl", "libcrypto")) return SOCKETS;
    return FILES | SOCKETS | PROCESSES;
}

struct object {
    uintptr_t base, sealed_start,
        sealed_end; // the loader makes these pages read-only once it has filled them
    const struct dl_phdr_info *info;
    const ElfW(Sym) *symbols;
    const char *names;
    enum group groups;
};

static bool is_in_segment(const struct dl_phdr_info *info, uintptr_t address, unsigned flags) {
    for (const ElfW(Phdr) *each = info->dlpi_phdr; each < info->dlpi_phdr + info->dlpi_phnum; each++) {
        bool is_inside = address - (info->dlpi_addr + each->p_vaddr) < each->p_memsz;
        if (each->p_type == PT_LOAD && is_inside && (each->p_flags & flags) == flags) return true;
    }
    return false;
}

static void rewrite(const struct object *object, void **slot, void *replacement) {
    uintptr_t size = getpagesize(), page = (uintptr_t)slot & -size;
    bool is_sealed = page >= object->sealed_start && page < object->sealed_end;
    if (!is_in_segment(object->info, (uintptr_t)slot, PF_W)) return;
    if (is_sealed && mprotect((void *)page, size, PROT_READ | PROT_WRITE)) {
        lose_event();
        return;
    }
    __atomic_store_n(slot, replacement, __ATOMIC_RELEASE);
    if (is_sealed) mprotect((void *)page, size, PROT_READ);
}

static void rebind_table(const struct object *object, const ElfW(Rela) *table, size_t bytes) {
    for (const ElfW(Rela) *each = table; each < table + bytes / sizeof *table; each++) {
        unsigned type = ELF64_R_TYPE(each->r_info);
        if (type != CALL_SLOT && type != ADDRESS_SLOT && type != POINTER) continue;
        const ElfW(Sym) *symbol = object->symbols + ELF64_R_SYM(each->r_info);
        const char *name = object->names + symbol->st_name;
        if (symbol->st_shndx != SHN_UNDEF || !strncmp(name, "_Z", 2)) continue;
        const struct hook *hook = *place_of(name);
        void **slot = (void **)(object->base + each->r_offset);
        if (!hook || !(hook->groups & object->groups) || !*slot || *slot == hook->replacement) continue;
        // A pointer is a variable, as in SQLite's table of system calls, and may have been set to another.
        if (type != POINTER || *slot == (void *)*hook->original) rewrite(object, slot, hook->replacement);
    }
}

// Go's runtime calls the kernel directly, even in a program that is linked with libc.
static bool has_go_note(const struct dl_phdr_info *info, const ElfW(Phdr) *segment) {
    const char build_id[] = "\4\0\0\0Go\0\0";
    return memmem((void *)(info->dlpi_addr + segment->p_vaddr), segment->p_memsz, build_id,
                  sizeof build_id - 1);
}

static void rebind_object(const struct dl_phdr_info *info, bool is_program) {
    struct object object = {
        .base = info->dlpi_addr, .info = info, .groups = groups_of(info->dlpi_name, is_program)};
    if (!object.groups || is_in_segment(info, (uintptr_t)by_name, 0)) return;
    uintptr_t tags[DT_NUM] = {0}, page = getpagesize();
    for (const ElfW(Phdr) *each = info->dlpi_phdr; each < info->dlpi_phdr + info->dlpi_phnum; each++) {
        uintptr_t start = object.base + each->p_vaddr;
        if (each->p_type == PT_NOTE && is_program && has_go_note(info, each)) is_go = true;
        if (each->p_type == PT_GNU_RELRO) {
            object.sealed_start = start & -page;
            object.sealed_end = (start + each->p_memsz) & -page;
        }
        for (const ElfW(Dyn) *tag = (void *)start; each->p_type == PT_DYNAMIC && tag->d_tag; tag++) {
            if (tag->d_tag > 0 && tag->d_tag < DT_NUM) tags[tag->d_tag] = tag->d_un.d_val;
        }
    }
    // glibc has added the base to these addresses, and musl has not.
#define ADDRESS(tag) (void *)(tags[tag] < object.base ? tags[tag] + object.base : tags[tag])
    object.symbols = ADDRESS(DT_SYMTAB);
    object.names = ADDRESS(DT_STRTAB);
    rebind_table(&object, ADDRESS(DT_JMPREL), tags[DT_PLTRELSZ]);
    rebind_table(&object, ADDRESS(DT_RELA), tags[DT_RELASZ]);
}

struct scan {
    unsigned long long loads, unloads;
    size_t position;
};

// Objects stay in the order of their loading, so unless one has been unloaded, only the last are new.
static struct scan done;
static _Atomic unsigned long long loads_done;
static pthread_mutex_t rewriting = PTHREAD_MUTEX_INITIALIZER;

static int count_loads(struct dl_phdr_info *info, size_t size, void *data) {
    *(struct scan *)data = (struct scan){info->dlpi_adds, info->dlpi_subs, 0};
    return (void)size, 1;
}

static int rebind_if_new(struct dl_phdr_info *info, size_t size, void *data) {
    struct scan *scan = data;
    if (info->dlpi_adds != scan->loads || info->dlpi_subs != scan->unloads) return (void)size, 1;
    pthread_mutex_lock(&rewriting); // nothing under this lock calls the loader
    if (done.unloads != scan->unloads) done = (struct scan){.unloads = scan->unloads};
    if (scan->position == done.position) rebind_object(info, !done.position++);
    pthread_mutex_unlock(&rewriting);
    scan->position++;
    return 0;
}

void cachemgr_rebind(void) {
    struct scan scan;
    Dl_info unused;
    do {
        dl_iterate_phdr(count_loads, &scan);
        if (scan.loads == loads_done) return;
        // An object is listed before its slots are filled. This waits for a load on another thread to end,
        // and the scan starts again if one more has begun.
        dladdr(by_name, &unused);
    } while (dl_iterate_phdr(rebind_if_new, &scan));
    loads_done = scan.loads;
}

// Whoever loads a library calls dlsym next. dlopen itself is left alone: it searches its caller's paths.
static void *hook_dlsym(void *handle, const char *name) {
    cachemgr_rebind();
    const struct hook *hook = *place_of(name);
    if (hook && hook->groups & (FILES | SOCKETS) && handle != RTLD_NEXT &&
        dlsym(handle, name) == *hook->original) {
        return hook->replacement;
    }
    // The last call, which the compiler makes a jump: dlsym takes the scope from its return address.
    return dlsym(handle, name);
}

static void *find_original(const char *name) {
    // In a program that is not position-independent, the default may be a stub that leads to the hook.
    void *found = dlsym(RTLD_NEXT, name), *first = dlsym(RTLD_DEFAULT, name);
    Dl_info place;
    if (first && dladdr(first, &place) && strstr(place.dli_fname, ".so")) found = first;
#ifdef __GLIBC__
    if (!found) found = dlvsym(RTLD_DEFAULT, name, FIRST_GLIBC); // __xstat, which older wheels import
#endif
    return found;
}

static void after_fork(void) { pthread_mutex_init(&rewriting, NULL); }

__attribute__((constructor)) static void load(void) {
    for (size_t i = 0; i < COUNT(tables); i++) {
        for (const struct hook *hook = tables[i]; hook->name; hook++) {
            if ((*hook->original = find_original(hook->name))) *place_of(hook->name) = hook;
        }
    }
    dlerror();
    pthread_atfork(NULL, NULL, after_fork);
    if (!join_parent()) return;
    cachemgr_rebind();
    start_in_child(!is_go);
}
