// Package duet holds Duet's own source code, which `duet go` compiles into other programs.
//
// Applications have no use for it, and import [github.com/duet/duet/libos].
//
// This package is part of Duet's implementation. Its API may change in any release.
package duet
