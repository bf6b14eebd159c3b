// Package handover is what drivers share in passing a held link to a runner: a
// checked envelope for their state, and a tether by which the holder tells the
// runner that the link has ended. It needs Linux. Each value has one user.
package handover
