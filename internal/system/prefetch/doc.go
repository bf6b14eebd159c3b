// Package prefetch asks the processor to load memory into its caches. A prefetch reads no value and
// never faults, so it is safe on memory that another process can write or has taken away.
package prefetch
