/* What goes where on top's screen. */
#pragma once

#include "top/view.h"

/* *first_worker is how far the list of workers has been scrolled, and is brought into range. */
void draw_screen(const struct view *view, int *first_worker);
