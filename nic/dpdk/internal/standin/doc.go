// Package standin makes DPDK's net_tap obey the rules of a driver whose device no emulator has. It is for tests:
// a binary that imports it has its own versions of a few of DPDK's functions, which wrap the real ones.
//
// The rules are those of DPDK 22.11's drivers. It needs the build tag dpdk.
package standin
