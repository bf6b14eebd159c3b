// Package compress decides which responses are worth compressing, and compresses them in gzip's
// format, whole or as they are read. Files and proxies share it. Any goroutine may call it.
package compress
