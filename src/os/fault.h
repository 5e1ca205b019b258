/* A fault point marks a place where tests kill or stop the process. Other builds compile it out. */
#pragma once

#ifdef TP_FAULT_POINTS
void tp_fault_point(const char *name);
#define TP_FAULT_POINT(name) tp_fault_point(name)
#else
#define TP_FAULT_POINT(name) ((void)0)
#endif
