// Package programs holds programs that know nothing of Duet, for the tests in
// test/e2e and for the benchmarks to build with `duet go build`. Its go.mod
// pins Caddy, nats-server and etcd as tools. The commands beneath it are small
// servers and clients that use well-known libraries in the usual way.
//
// This module must not require Duet's. The script build compiles everything.
package programs
