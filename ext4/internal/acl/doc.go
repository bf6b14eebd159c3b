// Package acl has Linux's rules for POSIX access control lists (acl(5)), in the
// form in which ext4 stores them. The one type is List, which is immutable, so
// any goroutine may use it.
package acl
