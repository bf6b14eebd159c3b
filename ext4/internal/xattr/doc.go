// Package xattr reads and rewrites the extended attributes of inodes (xattr.go).
// It carries out the calls of xattr(7) (calls.go), and keeps up the attributes
// that decide who has access: access control lists and file capabilities (access.go).
//
// The one type is Store. Callers hold the volume's lock, and no method releases
// it. The methods that change anything must run in a step of package metacache.
package xattr
