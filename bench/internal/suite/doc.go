//go:build linux

// Package suite defines the benchmarks and runs them.
//
// A [Case] pairs a load with its contestants and its rules. A contestant is some
// commands on a kind of rig. In every round each contestant gets a new rig and
// new processes, since a link changes its rig: an XDP program, for one, turns
// off the segmentation offload of the veth's other end.
//
// To add a benchmark, add a Case to [Cases]. A new protocol needs a driver, and
// a new way to join client and server needs a function that makes a rig.
package suite
