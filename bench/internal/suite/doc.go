//go:build linux

// Package suite defines the benchmarks and runs them.
//
// A [Case] pairs a load with its contestants and its rules. A contestant is some
// commands on a kind of rig. Each gets a rig of its own, since a link changes
// its rig: a native XDP program, for one, turns off the segmentation offload of the
// veth's other end. All of a case's contestants stay up, frozen between their
// turns, and take short bursts of load in rotation. So the turns of a round are
// close in time, and their ratio is little moved by a machine whose speed drifts.
//
// Cases come in groups: stack and netd measure Duet's network, contention does
// so in a busy program, servers repeats LibrettOS's evaluation, programs
// compares `duet go build` with `go build`, and storage works on image files
// (see [Workspace.UseDisk]).
//
// [Workspace.Timeline] follows one program through switches and failures.
//
// To add a benchmark, add a Case to [Cases]. A new protocol needs a driver, and
// a new way to join client and server needs a function that makes a rig.
package suite
