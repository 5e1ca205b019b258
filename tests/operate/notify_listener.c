/* Stands where systemd would: binds the datagram socket that NOTIFY_SOCKET names, prints "listening", and
 * then each message as a line. */
#include <err.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

int main(void)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    const char *name = getenv("NOTIFY_SOCKET");
    if (!name || strlen(name) >= sizeof address.sun_path)
        errx(2, "NOTIFY_SOCKET is missing or too long");
    memcpy(address.sun_path, name, strlen(name));
    if (name[0] == '@')
        address.sun_path[0] = '\0';
    int fd = socket(AF_UNIX, SOCK_DGRAM, 0);
    if (bind(fd, (struct sockaddr *)&address,
             (socklen_t)(offsetof(struct sockaddr_un, sun_path) + strlen(name))) < 0)
        err(1, "cannot bind %s", name);

    char message[256];
    setvbuf(stdout, NULL, _IOLBF, 0);
    puts("listening");
    for (ssize_t length; (length = recv(fd, message, sizeof message, 0)) >= 0;)
        printf("%.*s\n", (int)length, message);
    err(1, "cannot receive");
}
