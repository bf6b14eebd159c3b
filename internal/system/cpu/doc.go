// Package cpu lets processes that share a core take turns on it.
package cpu
