// Package server joins connections to a protocol, as a gnet handler. It gathers
// replies into one write, holds them until the disk has what they tell of, and
// bounds what a client can make it keep.
package server
