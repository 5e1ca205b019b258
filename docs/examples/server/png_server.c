/* A threaded server that draws untrusted PNG images as text, and outlives its decoder.
 *
 *     cc -o png_server png_server.c $(pkg-config --cflags --libs tpool libpng)
 *     ./png_server art.sock &
 *     nc -NU art.sock <picture.png
 *
 * No image is known to crash or hang libpng. So that there is something to survive, draw() has two bugs on
 * purpose, of kinds that decoders have had. */
#include <tpool.h>

#include <err.h>
#include <errno.h>
#include <png.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/un.h>
#include <unistd.h>

enum { THREADS = 8, COLUMNS = 64, MAX_UPLOAD = 16 << 20, MEMORY_LIMIT = 256 << 20, TIME_LIMIT_MS = 2000 };

/* ---- In the workers ---- */

static int refuse(tp_task *task, const png_image *image)
{
    tp_reply(task, image->message, strlen(image->message));
    return 1;
}

static int draw(tp_task *task, const void *in, size_t len, void *arg)
{
    (void)arg;
    png_image image = {.version = PNG_IMAGE_VERSION};
    if (!png_image_begin_read_from_memory(&image, in, len))
        return refuse(task, &image);
    image.format = PNG_FORMAT_GRAY;
    size_t width = image.width, height = image.height;

    /* BUG: malloc fails for an image that claims to be huge, and memset then crashes. */
    unsigned char *pixels = malloc(width * height);
    memset(pixels, 255, width * height);
    if (!png_image_finish_read(&image, NULL, pixels, 0, NULL)) {
        free(pixels);
        return refuse(task, &image);
    }

    /* BUG: the step is 0 for a narrow image, and the loops then never end. */
    size_t step = width / COLUMNS, length = 0;
    char text[8192];
    for (size_t y = 0; y < height; y += 2 * step)
        for (size_t x = 0; x < width; x += step)
            if (length < sizeof text - 1) {
                text[length++] = "@%#*+-. "[pixels[y * width + x] / 32];
                if (x + step >= width)
                    text[length++] = '\n';
            }
    free(pixels);
    return tp_reply(task, text, length);
}

static int init(tp_module *module)
{
    return tp_register(module, "draw", draw, NULL);
}

/* ---- In the server ---- */

static tp_pool *pool;
static int listener;

static void answer(int client, tp_id id, const tp_result *result)
{
    const char *report;
    if (result->outcome == TP_OK)
        dprintf(client, "%.*s", (int)result->len, (const char *)result->data);
    else if (result->outcome == TP_FAILED)
        dprintf(client, "error: %.*s\n", (int)result->len, (const char *)result->data);
    else if (result->outcome == TP_TIMEOUT)
        dprintf(client, "error: the image took too long\n");
    else
        dprintf(client, "error: the decoder died\n");
    if (tp_crash_report(pool, id, &report) == 0)
        warnx("the decoder crashed: %s", report);
}

/* The upload is read straight into the pool's memory. This process never looks at it. */
static void serve(int client)
{
    void *upload;
    tp_id id;
    if (tp_input_buffer(pool, MAX_UPLOAD, &upload, &id) < 0)
        return;
    size_t len = 0;
    ssize_t got = 0;
    while (len < MAX_UPLOAD && (got = read(client, (char *)upload + len, MAX_UPLOAD - len)) > 0)
        len += (size_t)got;

    tp_task_options options = {.size = sizeof options, .timeout_ms = TIME_LIMIT_MS};
    tp_result result;
    if (got != 0)
        dprintf(client, "error: the upload is too large or too slow\n");
    else if (tp_submit_buffer(pool, "draw", id, len, &options) < 0 || tp_wait(pool, id, -1, &result) < 0)
        dprintf(client, "error: out of service\n");
    else
        answer(client, id, &result);
    tp_release(pool, id);
}

static void *accept_clients(void *unused)
{
    const struct timeval patience = {.tv_sec = 10};
    for (int client; (client = accept(listener, NULL, NULL)) >= 0; close(client)) {
        setsockopt(client, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
        serve(client);
    }
    if (errno != EINVAL) /* which follows the shutdown */
        warn("accept");
    return unused;
}

int main(int argc, char **argv)
{
    tp_serve(init); /* the pool's processes go no further */

    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (argc != 2 || strlen(argv[1]) >= sizeof address.sun_path)
        errx(2, "usage: png_server SOCKET");
    memcpy(address.sun_path, argv[1], strlen(argv[1]));

    sigset_t quit;
    sigemptyset(&quit);
    sigaddset(&quit, SIGTERM);
    sigaddset(&quit, SIGINT);
    pthread_sigmask(SIG_BLOCK, &quit, NULL);
    signal(SIGPIPE, SIG_IGN);

    tp_settings settings = {.size = sizeof settings,
                            .given = TP_SET_MEMORY | TP_SET_GRACE,
                            .memory_bytes = MEMORY_LIMIT,
                            .grace_ms = 0}; /* draw() never asks whether its time is up */
    if (tp_create(&(tp_pool_options){.size = sizeof(tp_pool_options), .settings = &settings}, &pool) < 0)
        errx(1, "%s", tp_last_error());

    listener = socket(AF_UNIX, SOCK_STREAM, 0);
    if (listener < 0 || bind(listener, (struct sockaddr *)&address, sizeof address) < 0 ||
        listen(listener, SOMAXCONN) < 0)
        err(1, "%s", argv[1]);
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        if (pthread_create(&threads[i], NULL, accept_clients, NULL) != 0)
            errx(1, "cannot start a thread");

    /* The pool ignores these signals, so whoever has connected by then still gets an answer. */
    sigwait(&quit, &(int){0});
    shutdown(listener, SHUT_RD);
    unlink(argv[1]);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    tp_close(pool);
    return 0;
}
