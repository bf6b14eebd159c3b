//go:build !linux

package doctor

import (
	"context"
	"runtime"
)

// Examine finds only the links that every system has.
func Examine(context.Context, Options) Report {
	var r Report
	r.judge("local")
	r.judge("kernel")
	linux := r.note(problem("system", "this is %s, and the other links need Linux", runtime.GOOS))
	for _, name := range []string{"tap:NAME", "xdp:IFACE", "dpdk:DEVICE", "shared"} {
		r.judge(name, linux)
	}
	return r
}

// Try has no link to open.
func Try(_ context.Context, o TrialOptions) Report {
	var r Report
	r.judge(o.Device, r.note(problem("system", "this is %s, and a link needs Linux", runtime.GOOS)))
	return r
}
