// Package accesslog writes a line for each request, in the combined log format.
// A [Log] gathers each [Entry] in memory and writes in the background, so no
// request waits for the disk. Any goroutine may call it.
package accesslog
