//go:build linux

package e2e

import (
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testnet"
)

var loadRecord = flag.String("record-loads", "", "a file for the loads that the policy sees in TestDirectLinkFollowsTheLoad")

func TestDirectLinkFollowsTheLoad(t *testing.T) {
	steady := sized(1500*time.Millisecond, time.Second)
	r := newSwitchRig(t, testnet.PortOptions{}, testnet.PortOptions{}, "--vf", xdpVF) // with the default drain
	if *loadRecord != "" {
		r.program, steady = filepath.Join(binDir, "mover"), 4*time.Second
	}
	r.startKeeper(t)
	movers := []*mover{r.startMover(t, "a"), r.startMover(t, "b"), r.startMover(t, "c")}
	require.Equal(t, "ok", r.ask(t, movers[0], "/switch?to=auto"))
	for _, m := range movers[1:] {
		require.Equal(t, m.name+" now follows its load\n", r.runDuet(t, "switch", m.name, "auto"))
	}
	moves := func() (found []string) {
		for _, match := range regexp.MustCompile(`switched name=(\w+) .*mode=(\w+) .*reason=".*frames/s`).FindAllStringSubmatch(r.keeper.stderr.String(), -1) {
			found = append(found, match[1]+" "+match[2])
		}
		return found
	}

	var want []string
	for i, m := range movers {
		if i > 0 {
			want = append(want, movers[i-1].name+" shared")
		}
		want = append(want, m.name+" direct")
		began, stopWrk := time.Now(), r.startWrk(t, m, 16)
		require.Eventually(t, func() bool { return len(moves()) >= len(want) }, patience, pollStep)
		t.Logf("the link followed the load to %s in %v", m.name, time.Since(began).Round(time.Millisecond))
		r.requireMode(t, m, "direct")
		if i == len(movers)-1 { // a lesser rival
			stopRival := r.startWrk(t, movers[0], 4)
			time.Sleep(steady)
			stopRival()
		}
		time.Sleep(steady)
		require.Equal(t, want, moves())
		stopWrk()
	}
	if *loadRecord != "" {
		r.awaitFreeVF(t)
		require.NoError(t, os.WriteFile(*loadRecord, []byte(r.keeper.stdout.String()), 0o644))
	}
}

func TestSwitchingByHandEndsAuto(t *testing.T) {
	r := startSwitchRig(t, xdpVF)
	m := r.startMover(t, "a")
	for _, pin := range []func(){
		func() { require.Equal(t, "a is shared already\n", r.runDuet(t, "switch", "a", "shared")) },
		func() { require.Equal(t, "ok", r.ask(t, m, "/switch?to=direct")) },
	} {
		r.runDuet(t, "switch", "a", "auto")
		require.True(t, appStatus(r.status(t), m.process).Auto)
		pin()
		require.False(t, appStatus(r.status(t), m.process).Auto)
	}
}
