// Package metacache holds a volume's metadata blocks in memory, and records the
// changes to them until they are committed.
//
// A Cache hands out one Buffer for each block (cache.go). Changes are made in
// steps (step.go). A step takes the volume from one consistent state to the
// next, and either joins the running Transaction whole or is undone. Package
// commit writes transactions to the journal (transaction.go).
//
// Callers hold the volume's lock, and no method releases it by itself. A Buffer is valid
// until the end of the step, or until that lock is released.
package metacache
