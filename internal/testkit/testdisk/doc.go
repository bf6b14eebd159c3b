// Package testdisk gives tests ext4 images, and a synthetic tree of files to put
// on them and compare. [Format] makes an image with mke2fs, and [Memory] is a
// device in memory that any goroutine may call. The functions that take a
// testing.TB must run on the test's goroutine.
package testdisk
