// Package stdedit describes changes to Go's standard library, and applies them to the source
// files that the compiler is about to read.
//
// A [Package] lists the functions to change and the files to add. Functions are found by syntax
// tree, and one that is missing or not as expected is an error. Every original line keeps its file
// and number, so stack traces stay true. The originals are only read.
//
// This package is part of Duet's implementation. Its API may change in any release.
package stdedit
