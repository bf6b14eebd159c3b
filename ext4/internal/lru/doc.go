// Package lru keeps values by block number, in the order of their last use. The
// one type is Map, which one goroutine at a time may call.
package lru
