// Package capture copies a running stack's frames aside, for `duet capture`.
//
// Loops give frames to a [Recorder], which keeps those that its [Filter] takes
// and never waits for its reader. The reader takes them in batches, which
// [Packets] decodes, in that process or in another.
package capture
