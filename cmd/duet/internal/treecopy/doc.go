// Package treecopy copies files and directory trees between the machine's file
// system and an ext4 volume, with their owners, modes, times, links and holes.
//
// Nothing that the source holds can make it write outside the destination. It
// refuses names that are more than one element, never writes through a symbolic
// link or into a file that was there, and reaches the machine's files only through an os.Root.
//
// The main type is Copier, which one goroutine uses for one copy.
package treecopy
