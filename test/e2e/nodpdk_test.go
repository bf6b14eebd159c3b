//go:build linux && !dpdk

package e2e

const withDPDK = false
