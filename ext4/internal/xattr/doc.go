// Package xattr reads and rewrites the extended attributes of inodes (xattr.go),
// as far as they decide who has access: access control lists and file
// capabilities (access.go).
//
// The one type is Store. Callers hold the volume's lock, and no method releases
// it. The methods that change anything must run in a step of package metacache.
package xattr
