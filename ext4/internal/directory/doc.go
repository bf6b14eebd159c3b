// Package directory finds, adds and removes the names in directories
// (directory.go), with a hash tree as the index of large ones (htree.go). It
// lists them (readdir.go), and keeps the links between a directory and its parent (tree.go).
//
// The main types are Directories, Place and Entry. Callers hold the volume's
// lock, and no method releases it. The methods that change a directory must run
// in a step of package metacache.
package directory
