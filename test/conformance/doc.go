// Package conformance plays the packet scripts in testdata against package
// tcpip and against the Linux kernel. It has only tests; docs/conformance.md
// describes the scripts' language.
package conformance
