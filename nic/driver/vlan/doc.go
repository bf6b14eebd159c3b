// Package vlan puts a driver's queues on an IEEE 802.1Q network. Its queues wrap the driver's, so a
// link without a VLAN pays nothing. The rules for goroutines are those of package nic.
//
// This package is part of Duet's implementation. Its API may change in any release.
package vlan
