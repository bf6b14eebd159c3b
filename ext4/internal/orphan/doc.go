// Package orphan keeps the volume's list of orphans. An orphan is an inode with
// work left that a crash must not forget: it has blocks beyond its size, or it
// has no names and is yet to be deleted.
//
// The one type is List. Callers hold the volume's lock, and no method releases
// it. The methods that change the list must run in a step of package metacache.
package orphan
