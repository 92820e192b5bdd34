// Drives the library for native reads without Python, so that it can be run for another processor or libc.
// Usage: trace_check LIBRARY PLUGIN, in an empty folder. Built with -DPLUGIN, this file is that plugin.
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { THREADS = 4, FILES = 200 };

#ifdef PLUGIN
int (*open_through_pointer)(const char *, int, ...) = open;

void read_files(void) {
    fopen("by-plugin", "r");
    open_through_pointer("by-pointer", O_RDONLY);
}

void *read_many(void *number) {
    for (int i = 0; i < FILES; i++) {
        char name[32];
        snprintf(name, sizeof name, "thread-%ld-%d.", (long)number, i);
        assert(open(name, O_RDONLY) == -1 && errno == ENOENT);
    }
    return NULL;
}
#else
static char events[1 << 20];
static size_t size;

static int is_logged(const char *name) { return memmem(events, size, name, strlen(name)) != NULL; }

int main(int count, char **arguments) {
    assert(count == 3);
    int older = open("opened-earlier", O_RDWR | O_CREAT, 0600), status;
    void *library = dlopen(arguments[1], RTLD_NOW);
    int log = ((int (*)(const char *))dlsym(library, "cachemgr_open_log"))(arguments[1]);
    ((void (*)(void))dlsym(library, "cachemgr_rebind"))();
    void (*mute)(int) = dlsym(library, "cachemgr_mute");
    assert(log >= 0);
    *(int *)dlsym(library, "cachemgr_active") = 1;

    // The program itself counts as Python, of which only dlsym and the starting of children are rebound.
    void *plugin = dlopen(arguments[2], RTLD_LAZY);
    ((void (*)(void))dlsym(plugin, "read_files"))();
    int (*hooked_open)(const char *, int, ...) = dlsym(RTLD_DEFAULT, "open");
    ssize_t (*hooked_read)(int, void *, size_t) = dlsym(RTLD_DEFAULT, "read");
    assert(hooked_read(older, events, 1) == 0);
    struct stat created;
    assert(!fstat(hooked_open("created", O_WRONLY | O_CREAT | O_TRUNC, 0400), &created));
    assert((created.st_mode & 0777) == 0400);
    mute(1);
    hooked_open("muted", O_RDONLY);
    mute(0);

    pthread_t threads[THREADS];
    for (long i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, dlsym(plugin, "read_many"), (void *)i);
    for (int i = 0; i < 10; i++) {
        if (!fork()) _exit(hooked_open("in-a-fork", O_RDONLY) != -1);
        assert(wait(&status) > 0 && status == 0);
    }
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);

    size = pread(log, events, sizeof events, 0);
    const char *expected[] = {"/by-plugin", "/by-pointer", "/opened-earlier", "/created", "/in-a-fork", NULL};
    for (const char **name = expected; *name; name++) assert(is_logged(*name));
    assert(!is_logged("/muted"));
    for (int i = 0; i < THREADS * FILES; i++) {
        char name[32];
        snprintf(name, sizeof name, "/thread-%d-%d.", i / FILES, i % FILES);
        assert(is_logged(name));
    }
}
#endif
